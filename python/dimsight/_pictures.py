"""The module that pickles of `Degrade` from version 0.3.0 refer to."""

from dimsight._images import Degrade

__all__ = ["Degrade"]

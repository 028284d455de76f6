"""Image classifiers for very poor images, trained in minutes on a CPU.

    model = dimsight.train("photos/", degrade="blur:2,noise:10")
    model.evaluate("photos/").report()
    model.predict(frames)

Functions take the command's options as keyword arguments. Long-running ones also take `threads`, and `quiet` to hide
the progress bar.
"""

import importlib

from dimsight._native import VERSION

# Names are imported lazily, so that the command starts without NumPy and only `Classifier` imports scikit-learn.
_NAMES_BY_MODULE = {
    "_carving": ["Carving", "carve"],
    "_classifier": ["Classifier"],
    "_command": ["run"],
    "_images": ["Degrade", "decode", "degrade", "encode", "read"],
    "_models": ["Model", "Restorer", "load"],
    "_progress": ["SkippedWarning"],
    "_scores": ["Report", "Scores"],
    "_studies": ["Table", "study"],
    "_training": ["train", "train_restorer"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__version__ = VERSION
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'dimsight' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"dimsight.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

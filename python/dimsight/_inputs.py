"""Converts user input to the types that the native module accepts."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import ArrayLike, NDArray

from dimsight import _native
from dimsight._progress import SILENT

PathLike: TypeAlias = str | os.PathLike[str]
Image: TypeAlias = PathLike | PIL.Image.Image | ArrayLike
Images: TypeAlias = Image | Iterable[Image]
LabeledImages: TypeAlias = tuple[Images, ArrayLike]
Size: TypeAlias = str | tuple[int, int]
Chains: TypeAlias = str | Sequence[str]

Keywords: TypeAlias = Sequence[tuple[str, str]]
NativeArray: TypeAlias = NDArray[Any]
NativeImage: TypeAlias = str | NativeArray
NativeImages: TypeAlias = NativeArray | list[NativeImage]
NativeData: TypeAlias = str | NativeImages | dict[str, Any]

_GRAY_OR_RGB_MODES = {"1", "L", "RGB", "I", "F", "I;16", "I;16L", "I;16B"}
_EXIF_ORIENTATION_TAG = 0x0112


def convert_labels(labels: ArrayLike) -> NativeArray:
    array = np.asarray(labels)
    # Data frames store strings, and sometimes numbers, with dtypes that have no fixed-width representation.
    return np.array(array.tolist()) if array.dtype.kind in "OT" else array


def load_pixels(image: Image) -> NativeArray:
    """Returns the pixels. Files and Pillow images have their EXIF orientation applied and transparency removed."""
    if type(image) is np.ndarray:
        return image
    if isinstance(image, str | os.PathLike):
        return _native.read_image(image, SILENT)
    if not isinstance(image, PIL.Image.Image):
        return np.asarray(image)
    if image.getexif().get(_EXIF_ORIENTATION_TAG, 1) != 1:
        image = PIL.ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        # The native decoder composites the alpha channel, so that the result equals that of the image's file.
        buffer = io.BytesIO()
        (image if image.mode in ("L", "LA") else image.convert("RGBA")).save(buffer, "PNG", compress_level=0)
        return _native.read_image(buffer.getvalue(), SILENT)
    return np.asarray(image if image.mode in _GRAY_OR_RGB_MODES else image.convert("RGB"))


def convert_image(image: Image) -> NativeImage:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else load_pixels(image)


def convert_images(images: Any) -> NativeImages:
    if isinstance(images, str | os.PathLike | PIL.Image.Image):
        return [convert_image(images)]
    if hasattr(images, "__array__"):
        images = np.asarray(images)
        if images.dtype.kind not in "OUT":
            return np.asarray(images)
    return [convert_image(image) for image in images]


def convert_data(
    data: Images,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    validation: LabeledImages | None = None,
    test: LabeledImages | None = None,
) -> NativeData:
    """Returns a path, unlabeled images, or a dict of labeled splits."""
    if isinstance(data, str | os.PathLike):
        if any(argument is not None for argument in (labels, groups, validation, test)):
            raise ValueError(
                "`labels`, `groups`, `validation` and `test` cannot be combined with a dataset path, which defines "
                "them; pass only the path, or a list of files"
            )
        return os.fspath(data)
    if labels is None:
        return convert_images(data)
    return {
        "train": _convert_split((data, labels), groups),
        "validation": _convert_split(validation),
        "test": _convert_split(test),
    }


def _convert_split(split: LabeledImages | None, groups: ArrayLike | None = None) -> tuple[Any, ...] | None:
    if split is None:
        return None
    return convert_images(split[0]), convert_labels(split[1]), None if groups is None else convert_labels(groups)


def convert_path_or_pair(data: PathLike | LabeledImages | None) -> NativeData | None:
    if data is None:
        return None
    return convert_data(*data) if isinstance(data, tuple) else convert_data(data)


def convert_chains(chains: Chains | None) -> list[str]:
    return [chains] if isinstance(chains, str) else list(chains or [])


def format_keywords(options: Mapping[str, Any]) -> Keywords:
    """Returns hashable name-value pairs, with each value in command-line syntax. `None` values are omitted."""
    pairs: list[tuple[str, str]] = []
    for name, value in options.items():
        if value is None:
            continue
        if name == "degrade":
            pairs += [(name, chain) for chain in convert_chains(value)]
        elif isinstance(value, bool | np.bool_):
            pairs.append((name, "on" if value else "off"))
        elif isinstance(value, tuple | list | np.ndarray):
            separator = "x" if name.endswith("size") else ","
            pairs.append((name, separator.join(map(str, np.ravel(value)))))
        elif name == "time" and not isinstance(value, str):
            pairs.append((name, f"{round(1000 * value)}ms"))
        else:
            pairs.append((name, str(value)))
    return tuple(pairs)

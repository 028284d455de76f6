"""Reading, degrading, encoding and decoding images."""

import functools
import random
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import PIL.Image
from numpy.typing import NDArray

from dimsight import _inputs, _native
from dimsight._inputs import Image, PathLike, Size
from dimsight._models import Restorer
from dimsight._progress import SILENT, CallContext

_get_encoding = functools.lru_cache(_native.Encoding)


def read(path: PathLike) -> NDArray[Any]:
    """Reads an image file as the command does, with its EXIF orientation applied and transparency removed.

    The result is H×W or H×W×3, at the file's bit depth.
    """
    return _native.read_image(path, SILENT)


def degrade(
    images: Image,
    chain: str,
    *,
    seed: int = 0,
    depth: bool = False,
    range: tuple[float, float] | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """Returns a degraded copy of one image or of a batch, with the same shape.

    Args:
        images: A file, a Pillow image, or an array: H×W, H×W×C, N×H×W, N×H×W×C or N×C×H×W.
        chain: Stages joined by commas, as in `blur:0..3,noise:10`.
        seed: The random seed. Each image of a batch gets different random values.
        depth: Whether the only channel, or the last of two or four, is depth.
        range: The black and white values of data that is not 8-bit; by default the minimum and maximum of `images`.
    """
    return _native.degrade_array(_inputs.load_pixels(images), chain, seed, False, depth, range, CallContext(threads))


@dataclass(frozen=True)
class Degrade:
    """A transform that applies a degradation with new random values on every call.

    It takes one Pillow image, array or tensor, with channels first or last, and returns the same type. Its seeds come
    from Python's `random`, which a PyTorch `DataLoader` reseeds for each worker and epoch.

    Args:
        chain: Stages joined by commas, as in `blur:0..3,noise:10`.
        depth: Whether the only channel, or the last of two or four, is depth.
        range: The black and white values; required unless the pixels are 8-bit values, or 8-bit values divided by 255.
    """

    chain: str
    _: KW_ONLY
    depth: bool = False
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        _native.check_chain(self.chain)

    def __call__(self, image: Any) -> Any:
        pixels, seed = _inputs.load_pixels(image), random.getrandbits(64)
        degraded = _native.degrade_array(pixels, self.chain, seed, True, self.depth, self.range, SILENT)
        if pixels is image:
            return degraded
        if isinstance(image, PIL.Image.Image):
            return PIL.Image.fromarray(degraded)
        return image.new_tensor(degraded) if hasattr(image, "new_tensor") else degraded


def encode(
    image: Image,
    *,
    gradient: Literal[3, 5, "full"] | None = None,
    threshold: int | tuple[int, int] | None = None,
    anchors: bool | None = None,
    size: Size | None = None,
    color: Literal["gray", "rgb"] | None = None,
    depth: bool | None = None,
    range: tuple[int, int] | None = None,
    threads: int | None = None,
) -> bytes:
    """Returns one image as the bytes of a `.dsg` gradient file, by default with three levels and anchors."""
    options = dict(
        gradient=gradient, threshold=threshold, anchors=anchors, size=size, color=color, depth=depth, range=range
    )
    encoding = _get_encoding(_inputs.format_keywords(options))
    return encoding.encode_image(_inputs.convert_image(image), CallContext(threads))


def decode(
    file: PathLike | bytes,
    *,
    restorer: Restorer | None = None,
    levels: bool = False,
    tile: int | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """Returns the image in a gradient file, restored by `restorer` or by a built-in restorer.

    With `levels`, it returns the stored gradient levels as floats instead.
    """
    native_restorer, keywords = restorer._native if restorer else None, _inputs.format_keywords({"tile": tile})
    return _native.decode_gradients(file, native_restorer, levels, keywords, CallContext(threads))

"""Writes the library's test fixtures: generated images, and reference outputs from Pillow, OpenCV and SciPy.

Usage: python scripts/make_fixtures.py (needs numpy, scipy, Pillow and opencv-python-headless)
"""

import importlib
import io
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

FIXTURES = Path(__file__).parent.parent / "crates/dimsight/tests/fixtures"
WIDTH, HEIGHT = 21, 14
EXIF_ORIENTATION = 0x0112


def generate_pattern() -> NDArray[np.uint8]:
    """Returns noise with black and white bars, so that filters overshoot and get clipped."""
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    pixels[3:10, 4:9] = 0
    pixels[3:10, 9:15] = 255
    return pixels


def downsample_image(image: Image.Image, factor: int) -> Image.Image:
    width, height = (max(1, round(length / factor)) for length in image.size)
    small = image.resize((width, height), Image.Resampling.BICUBIC)
    return small.resize(image.size, Image.Resampling.BICUBIC)


def blur_image(image: Image.Image, sigma: int, size: int) -> Image.Image:
    pixels = cv2.GaussianBlur(np.asarray(image), (size, size), sigma, borderType=cv2.BORDER_REPLICATE)
    return Image.fromarray(pixels)


def write_filtered_images(image: Image.Image, name: str, extension: str) -> None:
    image.save(FIXTURES / f"{name}.{extension}")
    for factor in (2, 3, 40):
        path = FIXTURES / f"{name}-downsample-{factor}.{extension}"
        downsample_image(image, factor).save(path)
    for sigma, size in ((2, 9), (1, 7), (8, 49)):
        path = FIXTURES / f"{name}-blur-{sigma}.{extension}"
        blur_image(image, sigma, size).save(path)


def write_camera_images(image: Image.Image) -> None:
    pixels = np.asarray(image)
    mosaic = pixels[..., 1].copy()
    mosaic[0::2, 0::2], mosaic[1::2, 1::2] = pixels[0::2, 0::2, 0], pixels[1::2, 1::2, 2]
    # OpenCV copies the outermost pixels, so reflected ones are added and then cropped.
    demosaiced = cv2.cvtColor(np.pad(mosaic, 2, "reflect"), cv2.COLOR_BayerRGGB2RGB)[2:-2, 2:-2]
    blurred = cv2.GaussianBlur(pixels.astype(np.float32), (3, 3), 0)
    sharpened = cv2.addWeighted(pixels, 1.5, blurred, -0.5, 0, dtype=cv2.CV_8U)
    outputs = {
        "gain": ImageEnhance.Brightness(image).enhance(1.3),
        "contrast-scale": ImageEnhance.Contrast(image).enhance(0.6),
        "saturation": ImageEnhance.Color(image).enhance(1.5),
        "white-balance": image.convert("RGB", (1.2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.7, 0)),
        "bayer": Image.fromarray(demosaiced),
        "sharpen": Image.fromarray(sharpened),
    }
    for name, subsampling in (("jpeg-422", "4:2:2"), ("jpeg-420", "4:2:0")):
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=70, subsampling=subsampling)
        outputs[name] = Image.open(encoded)
    for name, output in outputs.items():
        output.save(FIXTURES / f"rgb-{name}.png")


def write_encodings(image: Image.Image) -> None:
    image.convert("L").save(FIXTURES / "luma.png")
    palette = image.quantize(16)
    palette.save(FIXTURES / "palette.png")
    palette.convert("RGB").save(FIXTURES / "palette-expected.png")
    translucent = image.copy()
    translucent.putalpha(image.getchannel("G"))
    translucent.save(FIXTURES / "alpha.png")
    white = Image.new("RGBA", image.size, "white")
    composited = Image.alpha_composite(white, translucent).convert("RGB")
    composited.save(FIXTURES / "alpha-expected.png")
    image.convert("CMYK").save(FIXTURES / "cmyk.jpg", quality=100)
    image.save(FIXTURES / "progressive.jpg", quality=100, subsampling=0, progressive=True)


def write_orientations() -> None:
    """Writes a JPEG for each EXIF orientation, and an image whose rows hold the upright pixels of each."""
    image = Image.fromarray(generate_pattern()[:2, :3, 0])
    upright = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[EXIF_ORIENTATION] = orientation
        path = FIXTURES / f"orientation-{orientation}.jpg"
        image.save(path, exif=exif, quality=100, optimize=True)
        upright.append(np.asarray(ImageOps.exif_transpose(Image.open(path))).ravel())
    Image.fromarray(np.stack(upright)).save(FIXTURES / "orientations-expected.png")


def write_svhn() -> None:
    """Each value is 50 * image + 16 * channel + 4 * row + column."""
    savemat = importlib.import_module("scipy.io").savemat  # SciPy ships no type hints.
    row, column, channel, image = np.indices((2, 4, 3, 4))
    arrays = {
        "note": "not a number",
        "X": (50 * image + 16 * channel + 4 * row + column).astype(np.uint8),
        "y": np.array([[10.0], [1.0], [9.0], [1.0]]),
    }
    savemat(FIXTURES / "svhn-plain.mat", arrays)
    savemat(FIXTURES / "svhn-compressed.mat", arrays, do_compression=True)


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    pixels = generate_pattern()
    write_filtered_images(Image.fromarray(pixels), "rgb", "png")
    write_filtered_images(Image.fromarray(pixels[..., 0].astype(np.uint16) * 3 + 7000), "u16", "png")
    write_filtered_images(Image.fromarray(pixels[..., 0].astype(np.float32) / 8 - 5), "f32", "tif")
    write_camera_images(Image.fromarray(pixels))
    write_encodings(Image.fromarray(pixels))
    write_orientations()
    write_svhn()


if __name__ == "__main__":
    main()

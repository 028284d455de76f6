"""Writes unusual image files for the decoder tests, and checks each against its reference library.

Usage: python scripts/make_decoder_fixtures.py (needs numpy, Pillow, tifffile, imagecodecs and pyarrow)
"""

import importlib
import io
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

FIXTURES = Path(__file__).parent.parent / "crates/dimsight/tests/fixtures/decoders"
# These are not installed for the type check.
pyarrow, parquet, tifffile = map(importlib.import_module, ("pyarrow", "pyarrow.parquet", "tifffile"))
FILL_ORDER, ORIENTATION = 266, 274
RGB = np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8)


def save_expected(name: str, image: Image.Image | NDArray[np.uint8]) -> None:
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(FIXTURES / f"{name}.png")


def write_tiff_layouts() -> None:
    save_expected("rgb", RGB)
    tiles = {"photometric": "rgb", "tile": (16, 16), "compression": "zlib", "predictor": True}
    tifffile.imwrite(FIXTURES / "rgb-tiled-planar.tif", RGB.transpose(2, 0, 1), planarconfig="separate", **tiles)
    tifffile.imwrite(FIXTURES / "rgb-extra-sample.tif", RGB[..., [0, 1, 2, 0]], extrasamples=[0], **tiles)
    lzw_tiles = {**tiles, "compression": "lzw"}
    tifffile.imwrite(FIXTURES / "rgb-tiled-lzw.tif", RGB.transpose(2, 0, 1), planarconfig="separate", **lzw_tiles)
    Image.fromarray(RGB).save(FIXTURES / "rgb-fill-order.tif", compression="tiff_lzw", tiffinfo={FILL_ORDER: 2})
    for path in FIXTURES.glob("rgb-*.tif"):
        assert np.array_equal(np.asarray(Image.open(path).convert("RGB")), RGB), path

    bilevel = Image.fromarray(RGB[..., 0] > 127)
    bilevel.save(FIXTURES / "bilevel-fill-order.tif", compression="group4", tiffinfo={FILL_ORDER: 2})
    save_expected("bilevel", Image.open(FIXTURES / "bilevel-fill-order.tif").convert("L"))

    alpha = RGB[..., :1]
    colors = (RGB * (alpha / 255)).round().astype(np.uint8)
    tifffile.imwrite(FIXTURES / "alpha-premultiplied.tif", np.dstack([colors, alpha]), extrasamples=[1])
    save_expected("alpha", colors + (255 - alpha))

    tifffile.imwrite(FIXTURES / "unsupported-lab.tif", RGB[:2, :2], photometric="cielab")


def write_packed_and_jpeg_tiffs() -> None:
    gray = RGB[..., 0]
    tifffile.imwrite(FIXTURES / "gray2-inverted.tif", gray >> 6, bitspersample=2, photometric="miniswhite")
    tifffile.imwrite(FIXTURES / "gray4-strips.tif", gray >> 4, bitspersample=4, rowsperstrip=8)
    for path in FIXTURES.glob("gray[24]-*.tif"):
        save_expected(path.name.split("-")[0], Image.open(path).convert("L"))
    samples = gray.astype(np.uint16) * 16 + RGB[..., 1] % 16
    save_expected("gray12", Image.fromarray(samples))
    tifffile.imwrite(FIXTURES / "gray12-strips.tif", samples, bitspersample=12, rowsperstrip=8)
    tifffile.imwrite(FIXTURES / "gray12-tiled.tif", samples, bitspersample=12, tile=(16, 16))
    smooth = np.asarray(Image.fromarray(RGB[:2, :2]).resize((42, 38), Image.Resampling.BILINEAR))
    for name, layout in (("strips", {"rowsperstrip": 16}), ("tiled", {"tile": (32, 32)})):
        tifffile.imwrite(FIXTURES / f"ycbcr-{name}.tif", smooth, compression="jpeg", **layout)
        save_expected(f"ycbcr-{name}", Image.open(FIXTURES / f"ycbcr-{name}.tif").convert("RGB"))


def write_recordings() -> None:
    """Every pixel of page `index` is `10 * index`."""
    pages = np.arange(0, 30, 10, dtype=np.uint8).repeat(16).reshape(3, 4, 4)
    thumbnail = np.full((2, 2), 255, np.uint8)
    for name, page_count in (("pages", 3), ("one-page", 1)):
        with tifffile.TiffWriter(FIXTURES / f"{name}.tif", bigtiff=page_count == 3, byteorder=">") as writer:
            for page in pages[:page_count]:
                writer.write(thumbnail, subfiletype=1, metadata=None)
                writer.write(page, metadata=None)
            writer.write(np.ones((4, 4), bool), subfiletype=4, photometric="mask", metadata=None)
    large_pages = np.zeros((3, 24, 24), np.uint8)
    tifffile.imwrite(FIXTURES / "unsupported-stack.tif", large_pages, imagej=True, truncate=True)
    first_frame, *remaining_frames = map(Image.fromarray, pages)
    for extension in ("png", "webp"):
        first_frame.save(
            FIXTURES / f"animation.{extension}", save_all=True, append_images=remaining_frames, lossless=True
        )


def write_webp_orientations() -> None:
    exif, file = Image.Exif(), io.BytesIO()
    exif[ORIENTATION] = 6
    Image.fromarray(RGB[:2, :3]).save(file, "WEBP", lossless=True, exif=exif)
    chunks = file.getvalue()[8 : file.getvalue().rindex(b"EXIF")]
    for name, payload in (("prefix", exif.tobytes()), ("no-prefix", exif.tobytes().removeprefix(b"Exif\0\0"))):
        body = chunks + b"EXIF" + struct.pack("<I", len(payload)) + payload
        (FIXTURES / f"rotated-{name}.webp").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    save_expected("rotated", ImageOps.exif_transpose(Image.open(FIXTURES / "rotated-prefix.webp")))


def write_jpegs() -> None:
    for name, progressive in (("baseline", False), ("progressive", True)):
        Image.fromarray(RGB).save(FIXTURES / f"{name}.jpg", progressive=progressive)
        Image.fromarray(RGB).save(FIXTURES / f"{name}-restart.jpg", progressive=progressive, restart_marker_blocks=1)


def write_grouped_table() -> None:
    """Each subject has three consecutive rows. Labels are floats, as pandas stores them once one is missing."""
    images = []
    for pixels in np.random.default_rng(0).integers(0, 256, (48, 4, 4), np.uint8):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PPM")
        images.append(file.getvalue())
    subjects = np.arange(48) // 3
    table = pyarrow.table({"image": images, "label": subjects % 2.0, "subject_id": subjects})
    parquet.write_table(table, FIXTURES / "subjects.parquet", write_statistics=False, store_schema=False)


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    write_tiff_layouts()
    write_packed_and_jpeg_tiffs()
    write_recordings()
    write_webp_orientations()
    write_jpegs()
    write_grouped_table()

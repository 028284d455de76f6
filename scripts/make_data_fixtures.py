"""Writes the data file fixtures: generated values, saved by NumPy, PyArrow, Pillow and tifffile.

Usage: python scripts/make_data_fixtures.py (needs numpy, Pillow, pyarrow and tifffile)
"""

import importlib
import io
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FIXTURES = Path(__file__).parent.parent / "crates/dimsight/tests/fixtures"
# These are not installed for the type check.
pyarrow, parquet, tifffile = map(importlib.import_module, ("pyarrow", "pyarrow.parquet", "tifffile"))


def generate_images() -> NDArray[np.uint8]:
    """Each value is 50 * image + 16 * channel + 4 * row + column."""
    image, row, column, channel = np.indices((4, 2, 4, 3))
    return (50 * image + 16 * channel + 4 * row + column).astype(np.uint8)


def write_arrays() -> None:
    rgb, gray = generate_images(), generate_images()[..., 0]
    np.savez_compressed(
        FIXTURES / "keras.npz",
        x_train=rgb,
        y_train=np.array([[10], [2], [10], [2]]),
        X_test=np.asfortranarray(rgb.transpose(0, 3, 1, 2)).astype(">i4"),
        Y_test=np.array([2.0, 2.0, 10.0, 2.0]),
        notes=np.array([{}]),
    )
    np.savez(FIXTURES / "words.npz", x=(gray / 8).astype(np.float16), y=np.array(["é", "dog", "é", "dog"]))
    np.save(FIXTURES / "stack.npy", gray.astype(np.uint16) + 7000)
    np.save(FIXTURES / "frame.npy", gray[2].astype(np.uint16) + 7000)


def encode_png_cell(pixels: NDArray[np.uint8]) -> dict[str, bytes | str]:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return {"bytes": file.getvalue(), "path": "x.png"}


def write_tables() -> None:
    """The last three rows have a missing image, a corrupt image and a missing label, respectively."""
    image_cells = [
        *map(encode_png_cell, generate_images()),
        None,
        {"bytes": b"broken", "path": "x.png"},
        encode_png_cell(generate_images()[0]),
    ]
    features = {"image": {"_type": "Image"}, "animal": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    schema_metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table(
        {"id": range(7), "image": image_cells, "animal": [1, 0, 1, 0, 0, 0, -1]}, metadata=schema_metadata
    )
    for codec in ("snappy", "zstd"):
        options = {"row_group_size": 4, "write_statistics": False, "store_schema": True}
        parquet.write_table(table, FIXTURES / f"{codec}.parquet", compression=codec, **options)


def write_metadata_and_recording() -> None:
    table = pyarrow.table({"file_name": ["1.png", "0.png"], "tags": [[1], []], "label": ["cat", "dog"]})
    parquet.write_table(table, FIXTURES / "metadata.parquet", write_statistics=False, store_schema=False)
    temperatures = np.arange(80).reshape(5, 4, 4) + 0.5
    np.savez_compressed(FIXTURES / "recording.npz", seconds=np.arange(5), pose=np.eye(3), celsius=temperatures)


def write_tiffs() -> None:
    palette = Image.open(FIXTURES / "palette.png")
    palette.save(FIXTURES / "palette.tif", compression="tiff_lzw")
    colors = np.zeros((3, 256), np.uint16)
    colors[:, :16] = np.reshape(palette.getpalette() or [], (-1, 3))[:16].T * 257
    tifffile.imwrite(FIXTURES / "palette-big.tif", np.asarray(palette), colormap=colors, bigtiff=True, byteorder=">")
    values = generate_images()[2].transpose(2, 0, 1).astype(np.int64)
    tifffile.imwrite(FIXTURES / "i16.tif", (values[0] - 103).astype(np.int16))
    tifffile.imwrite(FIXTURES / "u32.tif", (values[0] + 100_000).astype(np.uint32))
    tifffile.imwrite(FIXTURES / "i32-planes.tif", -values.astype(np.int32), photometric="rgb", planarconfig="separate")


if __name__ == "__main__":
    write_arrays()
    write_tables()
    write_metadata_and_recording()
    write_tiffs()

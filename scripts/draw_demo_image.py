"""Draws docs/demo.png: the demo's first test images, and both models' predictions for their degraded versions.

Usage, from the repository's root: draw_demo_image.py
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import dimsight

SAMPLE_DIRECTORY = Path("crates/dimsight/assets/fashion-mnist")
IMAGE_COUNT, CELL_SIZE, GAP, MARGIN, LINE_HEIGHT = 8, 84, 12, 200, 26
TEXT_COLOR, ERROR_COLOR = "#1f2328", "#c62828"


def read_idx_bytes(name: str, header_size: int, byte_count: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SAMPLE_DIRECTORY / name).read_bytes()), np.uint8, byte_count, header_size)


def main() -> None:
    clean = read_idx_bytes("t10k-images-idx3-ubyte.gz", 16, IMAGE_COUNT * 28 * 28).reshape(IMAGE_COUNT, 28, 28)
    degraded = dimsight.degrade(clean, "salt-pepper:0.5")
    with tempfile.TemporaryDirectory() as directory:
        dimsight.run("demo", output=directory)
        models = [dimsight.load(Path(directory, f"{name}.safetensors")) for name in ("clean", "degraded")]
    true_classes = [models[0].classes[label] for label in read_idx_bytes("t10k-labels-idx1-ubyte.gz", 8, IMAGE_COUNT)]
    rows = {
        "True class": true_classes,
        "Clean image": clean,
        "Half the pixels stuck": degraded,
        "Trained on clean images": models[0].predict(degraded),
        "Trained with --degrade": models[1].predict(degraded),
    }
    canvas = Image.new(
        "RGB", (MARGIN + IMAGE_COUNT * (CELL_SIZE + GAP), 3 * LINE_HEIGHT + 2 * CELL_SIZE + 3 * GAP), "white"
    )
    draw, font, top = ImageDraw.Draw(canvas), ImageFont.load_default(14), GAP // 2
    for title, row in rows.items():
        height = LINE_HEIGHT if isinstance(row[0], str) else CELL_SIZE + GAP
        draw.text((GAP, top + height // 2), title, TEXT_COLOR, font, "lm")
        for column, cell in enumerate(row):
            left = MARGIN + column * (CELL_SIZE + GAP)
            if isinstance(cell, str):
                color = TEXT_COLOR if cell == true_classes[column] else ERROR_COLOR
                draw.text((left + CELL_SIZE // 2, top + height // 2), cell, color, font, "mm")
            else:
                canvas.paste(
                    Image.fromarray(cell).resize((CELL_SIZE, CELL_SIZE), Image.Resampling.NEAREST),
                    (left, top + GAP // 2),
                )
        top += height
    canvas.save("docs/demo.png", optimize=True)


if __name__ == "__main__":
    main()

"""Generates synthetic photos that combine smooth areas, edges and noise."""

from pathlib import Path

import cv2
import numpy as np


def generate_photo(width: int, height: int, channels: int, seed: int = 0) -> np.ndarray:
    """Returns an array of shape H×W if `channels` is 1, and otherwise H×W×C."""
    rng = np.random.default_rng(seed)

    def generate_layer(cell_size: int, amplitude: int, interpolation: int) -> np.ndarray:
        cells = rng.integers(
            -amplitude, amplitude + 1, (height // cell_size + 2, width // cell_size + 2, channels), np.int16
        )
        return cv2.resize(cells, (width, height), interpolation=interpolation)

    layers = [
        generate_layer(90, 70, cv2.INTER_CUBIC),
        generate_layer(23, 25, cv2.INTER_NEAREST),
        generate_layer(4, 9, cv2.INTER_CUBIC),
    ]
    return (128 + generate_layer(1, 2, cv2.INTER_NEAREST) + sum(layers)).clip(0, 255).astype(np.uint8)


def write_image_files(
    directory: Path, file_count: int, shape: tuple[int, int, int], extension: str = "png"
) -> list[Path]:
    """Writes `file_count` files in two class directories. At most four of the images are distinct."""
    files = [directory / f"{index % 2}/{index}.{extension}" for index in range(file_count)]
    encoded = [
        cv2.imencode(f".{extension}", generate_photo(*shape, seed))[1].tobytes() for seed in range(min(file_count, 4))
    ]
    for index, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encoded[index % 4])
    return files


def format_shape(width: int, height: int, channels: int) -> str:
    return f"{width}×{height}×{channels}"

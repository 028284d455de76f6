"""Compares the size and PSNR of gradient files with JPEG and PNG, on grayscale copies of the PNG images in DIRECTORY.

Usage: python benchmarks/gradient_codec.py DIMSIGHT DIRECTORY
"""

import argparse
import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def run_command(*command: str | Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output([*command, "--json", "--quiet"]))
    return result


def compute_psnr(original: Image.Image, decoded: Image.Image) -> float:
    error = np.mean((np.asarray(original, float) - np.asarray(decoded, float)) ** 2)
    return float(10 * np.log10(255**2 / error)) if error else float("inf")


def encode_image(image: Image.Image, format_name: str, **options: int) -> io.BytesIO:
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file


def compare_formats(dimsight: str, images: list[Image.Image], directory: Path) -> None:
    (directory / "in").mkdir()
    for index, image in enumerate(images):
        image.save(directory / f"in/{index}.png")
    pixel_count = sum(image.width * image.height for image in images)
    print("| Format | Bits per pixel | Without headers | PSNR |\n|---|--:|--:|--:|")
    for flags in ["3", "5", "3 --anchors off", "5 --anchors off", "full"]:
        sizes = run_command(dimsight, "encode", directory / "in", "-o", directory / "dsg", "--gradient", *flags.split())
        run_command(dimsight, "decode", directory / "dsg", "-o", directory / "out")
        mean_psnr = np.mean(
            [
                compute_psnr(original, Image.open(directory / f"out/{index}.png"))
                for index, original in enumerate(images)
            ]
        )
        bits = f"{sizes['bits_per_pixel']:.3f} | {sizes['content_bits_per_pixel']:.3f}"
        print(f"| `--gradient {flags}` | {bits} | {mean_psnr:.2f} |")
    jpeg_options: dict[str, dict[str, int]] = {f"JPEG {quality}": {"quality": quality} for quality in (10, 25, 50)}
    for name, options in {**jpeg_options, "PNG": {}}.items():
        files = [encode_image(image, name.split()[0], optimize=True, **options) for image in images]
        size = sum(len(file.getvalue()) for file in files)
        mean_psnr = np.mean(
            [compute_psnr(original, Image.open(file)) for original, file in zip(images, files, strict=True)]
        )
        print(f"| {name} | {8 * size / pixel_count:.3f} | | {mean_psnr:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dimsight")
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    images = [Image.open(path).convert("L") for path in sorted(arguments.directory.rglob("*.png"))]
    with tempfile.TemporaryDirectory() as directory:
        compare_formats(arguments.dimsight, images, Path(directory))


if __name__ == "__main__":
    main()

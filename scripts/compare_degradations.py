"""Prints the maximum difference between `dimsight degrade` and Pillow or OpenCV on a directory of PNG images.

Usage: python scripts/compare_degradations.py DIMSIGHT DIRECTORY
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from make_fixtures import blur_image, downsample_image
from PIL import Image

REFERENCES = {
    "downsample:2": lambda image: downsample_image(image, 2),
    "downsample:3": lambda image: downsample_image(image, 3),
    "downsample:8": lambda image: downsample_image(image, 8),
    "blur:1": lambda image: blur_image(image, 1, 7),
    "blur:2:9": lambda image: blur_image(image, 2, 9),
    "blur:5:9": lambda image: blur_image(image, 5, 9),
    "blur:8": lambda image: blur_image(image, 8, 49),
}


def measure_max_difference(binary: str, directory: Path, chain: str) -> float:
    max_difference = 0.0
    with tempfile.TemporaryDirectory() as output_directory:
        command = [binary, "degrade", str(directory), "--degrade", chain, "-o", output_directory]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for path in directory.glob("*.png"):
            expected = np.asarray(REFERENCES[chain](Image.open(path)), np.float64)
            actual = np.asarray(Image.open(Path(output_directory) / path.name), np.float64)
            max_difference = max(max_difference, float(np.abs(actual - expected).max()))
    return max_difference


def main() -> None:
    binary, directory = sys.argv[1:]
    for chain in REFERENCES:
        print(f"{chain}\t{measure_max_difference(binary, Path(directory), chain):g}")


if __name__ == "__main__":
    main()

"""Extracts the embedded sample from Fashion-MNIST: the first images of each class, in their original order.

Usage: python scripts/cut_fashion_mnist.py [DIRECTORY]

DIRECTORY holds the four gzipped IDX files. The default is the directory of Debian's dataset-fashion-mnist package.
"""

import gzip
import struct
import sys
from collections import Counter
from pathlib import Path

ASSETS = Path(__file__).parent.parent / "crates/dimsight/assets/fashion-mnist"
IMAGES_PER_CLASS = {"train": 500, "t10k": 100}
IMAGE_SIZE = 28


def extract_split(source_directory: Path, split: str, images_per_class: int) -> None:
    images_name = f"{split}-images-idx3-ubyte.gz"
    labels_name = f"{split}-labels-idx1-ubyte.gz"
    images = gzip.decompress((source_directory / images_name).read_bytes())[16:]
    labels = gzip.decompress((source_directory / labels_name).read_bytes())[8:]
    class_counts: Counter[int] = Counter()
    indices = []
    for index, label in enumerate(labels):
        class_counts[label] += 1
        if class_counts[label] <= images_per_class:
            indices.append(index)
    pixels = b"".join(images[index * IMAGE_SIZE**2 : (index + 1) * IMAGE_SIZE**2] for index in indices)
    write_asset(images_name, struct.pack(">4I", 0x803, len(indices), IMAGE_SIZE, IMAGE_SIZE) + pixels)
    kept_labels = bytes(labels[index] for index in indices)
    write_asset(labels_name, struct.pack(">2I", 0x801, len(indices)) + kept_labels)


def write_asset(name: str, content: bytes) -> None:
    (ASSETS / name).write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    directory = sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"
    for split, images_per_class in IMAGES_PER_CLASS.items():
        extract_split(Path(directory), split, images_per_class)


if __name__ == "__main__":
    main()

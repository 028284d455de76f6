"""Measures how time and peak memory scale, with large photos and with many small images.

Usage: scaling.py photos|many DIRECTORY [--rounds N] [--dimsight BINARY]
The inputs are generated into DIRECTORY, and reused if they exist. Medians are reported.
"""

import argparse
import os
import statistics
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
FRAME_SIZE = (320, 240)
EXIF_ORIENTATION = 0x0112
# The network is so small that a run measures only loading and per-image overhead.
TRAINING_FLAGS = "--net globalavg,dense:8 --epochs 1 --quiet"


def create_hard_link(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.link(source, destination)


def write_photos(directory: Path, image_count: int, size: tuple[int, int]) -> None:
    """Writes four synthetic photos, two with a rotated EXIF orientation, and `image_count` hard links to them."""
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True)
    for index in range(4):
        smooth = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize(size)
        noise = rng.integers(-6, 7, (size[1], size[0], 1), np.int16)
        exif = Image.Exif()
        exif[EXIF_ORIENTATION] = 6 if index % 2 else 1
        photo = Image.fromarray((np.asarray(smooth) + noise).clip(0, 255).astype(np.uint8))
        photo.save(directory / f".{index}.jpg", quality=90, exif=exif)
    for index in range(image_count):
        create_hard_link(directory / f".{index % 4}.jpg", directory / f"{index % 4 // 2}/{index}.jpg")


def write_small_images(directory: Path, image_count: int, class_count: int) -> None:
    """Writes grayscale 16x16 noise images, 10% of them in the test split."""
    rng = np.random.default_rng(0)
    for split, split_size in (("train", image_count * 9 // 10), ("test", image_count // 10)):
        for label in range(class_count):
            (directory / f"{split}/{label}").mkdir(parents=True)
        for index in range(split_size):
            (directory / f"{split}/{index % class_count}/{index}.pgm").write_bytes(b"P5 16 16 255\n" + rng.bytes(256))


def measure_command(command: list[str | Path], round_count: int) -> str:
    """Returns the median wall time, CPU time and peak memory of `command`, formatted as a table cell."""
    runs = []
    for _ in range(round_count):
        # A child inherits its parent's peak memory, so GNU time measures it instead of this process.
        timed = ["/usr/bin/time", "-f", "%e %U %S %M", *command]
        result = subprocess.run(timed, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        wall_seconds, user, system, kilobytes = map(float, result.stderr.split()[-4:])
        runs.append((wall_seconds, user + system, kilobytes / 1000))
    wall_seconds, cpu_seconds, megabytes = (statistics.median(column) for column in zip(*runs, strict=True))
    return f"{wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU), {megabytes:.0f} MB"


def benchmark_photos(directory: Path, dimsight: Path, round_count: int) -> None:
    print("| Photos | `info` |\n|---|--:|")
    for image_count, size in ((40, (1264, 948)), (40, (4000, 3000)), (400, (4000, 3000))):
        data_directory = directory / f"photos-{image_count}-{size[0]}"
        if not data_directory.exists():
            write_photos(data_directory, image_count, size)
        cells = measure_command([dimsight, "info", data_directory, "--size", "{}x{}".format(*FRAME_SIZE)], round_count)
        print(f"| {image_count} of {size[0]}×{size[1]} | {cells} |", flush=True)


def benchmark_small_images(directory: Path, dimsight: Path, round_count: int) -> None:
    print("| Images | Classes | `train` | `eval` | `info` |\n|--:|--:|--:|--:|--:|")
    for image_count, class_count in ((50_000, 100), (50_000, 1000), (500_000, 1000)):
        data_directory, model = directory / f"many-{image_count}-{class_count}", directory / "model.safetensors"
        if not data_directory.exists():
            write_small_images(data_directory, image_count, class_count)
        commands: list[list[str | Path]] = [
            [dimsight, "train", data_directory, "-o", model, *TRAINING_FLAGS.split()],
            [dimsight, "eval", model, data_directory],
            [dimsight, "info", data_directory],
        ]
        cells = " | ".join(measure_command(command, round_count) for command in commands)
        print(f"| {image_count:,} | {class_count:,} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["photos", "many"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dimsight", type=Path, default=BENCHMARK_DIRECTORY.parent / "target/release/dimsight")
    options = parser.parse_args()
    {"photos": benchmark_photos, "many": benchmark_small_images}[options.task](
        options.directory, options.dimsight.resolve(), options.rounds
    )


if __name__ == "__main__":
    main()

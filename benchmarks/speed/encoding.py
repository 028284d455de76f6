"""Compares the encoding of gradient files with PNG encoding at each library's fastest setting."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image

import dimsight
from speed.images import format_shape, generate_photo, write_image_files
from speed.timing import Benchmark, TimingResult, Workload, map_parallel

GRADIENTS: list[Literal[3, 5, "full"]] = [3, 5, "full"]


def encode_with_pillow(image: np.ndarray) -> None:
    Image.fromarray(image).save(io.BytesIO(), "PNG", compress_level=1)


def convert_with_opencv(benchmark: Benchmark, files: list[Path]) -> None:
    (output_directory := benchmark.create_output_path()).mkdir()
    map_parallel(
        lambda file: cv2.imwrite(
            output_directory / f"{file.stem}.png", np.asarray(cv2.imread(file, cv2.IMREAD_UNCHANGED))
        ),
        files,
    )


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    for file_count, shape in ((200, (160, 120, 1)), (1, (4000, 3000, 1))):
        image, directory = generate_photo(*shape), benchmark.directory / str(file_count)
        files = write_image_files(directory, file_count, shape, "pgm")
        for gradient in GRADIENTS:
            baselines: dict[str, Workload] = {
                "OpenCV": partial(cv2.imencode, ".png", image),
                "Pillow": partial(encode_with_pillow, image),
            }
            interfaces = {"Python": partial(dimsight.encode, image, gradient=gradient)}
            yield from benchmark.compare_timings(f"`{gradient}`, {format_shape(*shape)}", interfaces, baselines)
            command = {
                "command": lambda: benchmark.run_command(
                    "encode", directory, "--gradient", gradient, "-o", benchmark.create_output_path()
                )
            }
            file_baselines = {"OpenCV": partial(convert_with_opencv, benchmark, files)}
            yield from benchmark.compare_timings(
                f"`{gradient}`, {file_count} in files, {format_shape(*shape)}", command, file_baselines
            )

"""Compares each degradation with the fastest known equivalent in OpenCV, Pillow or NumPy."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import dimsight
from speed.images import format_shape, generate_photo, write_image_files
from speed.timing import Benchmark, TimingResult, Workload, map_parallel

Degradation = Callable[[np.ndarray], np.ndarray]
# The name and the implementation of each stage's baseline.
Baselines = dict[str, tuple[str, Degradation]]
RNG = np.random.default_rng(0)
THREE_BIT_TABLE = (np.round(np.arange(256) / 255 * 7) / 7 * 255).round().astype(np.uint8)


def downsample(image: np.ndarray) -> np.ndarray:
    """Uses Pillow, because OpenCV's bicubic filter has no antialiasing."""
    original = Image.fromarray(image)
    return np.asarray(original.resize((round(original.width / 3), round(original.height / 3))).resize(original.size))


def apply_blur(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 1.5, borderType=cv2.BORDER_REPLICATE)


# OpenCV's type stubs omit the scalar arguments that the next two functions pass.
def add_salt_pepper(image: np.ndarray) -> np.ndarray:
    samples, image = RNG.integers(0, 256, image.shape[:2], np.uint8), image.copy()
    for low, high, operation in ((0, 25, cv2.subtract), (26, 51, cv2.add)):
        operation(image, (255,) * 4, image, cv2.inRange(samples, low, high))  # type: ignore[call-overload]
    return image


def add_noise(image: np.ndarray) -> np.ndarray:
    samples = np.empty(image.shape, np.int16)
    cv2.randn(samples.reshape(len(image), -1), 0, 10)  # type: ignore[call-overload]
    return cv2.add(image, samples, dtype=cv2.CV_8U)


def simulate_low_light(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(RNG.poisson(image * (200 / 255)).astype(np.float32), alpha=0.255)


def apply_motion_blur(image: np.ndarray) -> np.ndarray:
    kernel, angle = np.zeros((7, 7), np.float32), random.random() * math.pi
    x, y = round(3 * math.cos(angle)), round(3 * math.sin(angle))
    cv2.line(kernel, (3 - x, 3 - y), (3 + x, 3 + y), 1)
    return cv2.filter2D(image, -1, kernel / kernel.sum(), borderType=cv2.BORDER_REPLICATE)


def compress_jpeg(image: np.ndarray, sampling_factor: int = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444) -> np.ndarray:
    options = [cv2.IMWRITE_JPEG_QUALITY, 30, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling_factor]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, options)[1], cv2.IMREAD_UNCHANGED))


def reduce_bit_depth(image: np.ndarray) -> np.ndarray:
    return cv2.LUT(image, THREE_BIT_TABLE)


def occlude(image: np.ndarray) -> np.ndarray:
    height, width = (length // 2 for length in image.shape[:2])
    return cv2.rectangle(
        image.copy(), (random.randint(0, width), random.randint(0, height), width, height), (128,) * 3, -1
    )


def add_holes(image: np.ndarray) -> np.ndarray:
    """Counts overlapping areas twice, which avoids keeping a mask."""
    image, (height, width) = image.copy(), image.shape[:2]
    remaining_area = 0.2 * height * width
    while remaining_area > 0:
        radius = random.randint(1, min(height, width) // 8)
        cv2.circle(image, (random.randrange(width), random.randrange(height)), radius, (0,) * 3, -1)
        remaining_area -= math.pi * radius**2
    return image


BASELINES: Baselines = {
    "downsample:3": ("Pillow", downsample),
    "blur:1.5": ("OpenCV", apply_blur),
    "salt-pepper:0.2": ("OpenCV", add_salt_pepper),
    "noise:10": ("OpenCV", add_noise),
    "dark:0.2": ("NumPy", simulate_low_light),
    "motion:7": ("OpenCV", apply_motion_blur),
    "jpeg:30": ("OpenCV", compress_jpeg),
    "bits:3": ("OpenCV", reduce_bit_depth),
    "occlude:0.25": ("OpenCV", occlude),
    "holes:0.2": ("OpenCV", add_holes),
}


def degrade_files(benchmark: Benchmark, degradation: Degradation, files: list[Path]) -> None:
    (output_directory := benchmark.create_output_path()).mkdir()
    map_parallel(
        lambda file: cv2.imwrite(
            output_directory / file.name, degradation(np.asarray(cv2.imread(file, cv2.IMREAD_UNCHANGED)))
        ),
        files,
    )


def run_cases(
    benchmark: Benchmark, stages: Baselines = BASELINES, small_channel_count: int = 1
) -> Iterator[TimingResult]:
    for shape in ((24, 32, small_channel_count), (1920, 1080, 3)):
        image = generate_photo(*shape)
        for chain, (baseline_name, degradation) in stages.items():
            interfaces: dict[str, Workload] = {"Python": partial(dimsight.Degrade(chain), image)}
            yield from benchmark.compare_timings(
                f"`{chain}`, {format_shape(*shape)}", interfaces, {baseline_name: partial(degradation, image)}
            )
    for file_count, shape in ((200, (75, 100, small_channel_count)), (2, (1920, 1080, 3))):
        directory = benchmark.directory / str(file_count)
        files = write_image_files(directory, file_count, shape)
        for chain, (baseline_name, degradation) in stages.items():
            interfaces = {
                "command": lambda: benchmark.run_command(
                    "degrade", directory, "--degrade", chain, "-o", benchmark.create_output_path()
                )
            }
            baselines = {baseline_name: partial(degrade_files, benchmark, degradation, files)}
            yield from benchmark.compare_timings(
                f"`{chain}`, {file_count} files of {format_shape(*shape)}", interfaces, baselines
            )

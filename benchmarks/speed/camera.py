"""Compares each camera stage with an equivalent in OpenCV, on color images. Baselines may cache their tables."""

from collections.abc import Iterator
from functools import cache, partial

import cv2
import numpy as np

from speed import degradation
from speed.degradation import RNG, Baselines, compress_jpeg
from speed.timing import Benchmark, TimingResult

GAMMA_TABLE = (255 * (np.arange(256) / 255) ** 1.4).round().astype(np.uint8)
SATURATION_MATRIX = 0.5 * np.eye(3) + 0.5 * np.array([0.299, 0.587, 0.114])
SHARPEN_KERNEL = np.array([[-1, -2, -1], [-2, 28, -2], [-1, -2, -1]], np.float32) / 16
NOISE_SIGMA_TABLE = np.sqrt(4 + 32 * np.arange(256, dtype=np.float32) / 255)


def scale_contrast(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=0.6, beta=0.4 * float(np.dot(cv2.mean(image)[:3], [0.299, 0.587, 0.114])))


@cache
def build_vignetting_gains(height: int, width: int) -> np.ndarray:
    y, x = np.ogrid[1 - height : height : 2, 1 - width : width : 2]
    return cv2.merge([(255 * (1 - 0.5 * (x**2 + y**2) / (width**2 + height**2))).astype(np.uint8)] * 3)


def apply_vignetting(image: np.ndarray) -> np.ndarray:
    return cv2.multiply(image, build_vignetting_gains(*image.shape[:2]), scale=1 / 255)


def add_sensor_noise(image: np.ndarray) -> np.ndarray:
    samples = np.empty(image.shape, np.float32)
    cv2.randn(samples.reshape(len(image), -1), 0, 1)  # type: ignore[call-overload]
    return cv2.add(image, cv2.multiply(samples, cv2.LUT(image, NOISE_SIGMA_TABLE)), dtype=cv2.CV_8U)


def add_line_noise(image: np.ndarray, axis: int) -> np.ndarray:
    shape = [1, 1, 1]
    shape[axis] = image.shape[axis]
    offsets = RNG.normal(0, 3, shape).round().astype(np.int16).repeat(3, 2)
    return cv2.add(image, cv2.resize(offsets, image.shape[1::-1], interpolation=cv2.INTER_NEAREST), dtype=cv2.CV_8U)


@cache
def build_fixed_pattern(height: int, width: int) -> np.ndarray:
    return RNG.normal(0, 3, (height, width, 1)).round().astype(np.int16).repeat(3, 2)


def add_fixed_pattern(image: np.ndarray) -> np.ndarray:
    return cv2.add(image, build_fixed_pattern(*image.shape[:2]), dtype=cv2.CV_8U)


def apply_bayer_demosaicing(image: np.ndarray) -> np.ndarray:
    mosaic = cv2.extractChannel(image, 1)
    mosaic[::2, ::2], mosaic[1::2, 1::2] = image[::2, ::2, 0], image[1::2, 1::2, 2]
    return cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB)


BASELINES: Baselines = {
    "gain:1.2": ("OpenCV", partial(cv2.convertScaleAbs, alpha=1.2)),
    "offset:9": ("OpenCV", partial(cv2.convertScaleAbs, beta=9)),
    "gamma:1.4": ("OpenCV", partial(cv2.LUT, lut=GAMMA_TABLE)),
    "contrast-scale:0.6": ("OpenCV", scale_contrast),
    "saturation:0.5": ("OpenCV", partial(cv2.transform, m=SATURATION_MATRIX)),
    "white-balance:1.2:0.8": ("OpenCV", partial(cv2.transform, m=np.diag([1.2, 1, 0.8]))),
    "vignette:0.5": ("OpenCV", apply_vignetting),
    "sensor-noise:2:6": ("OpenCV", add_sensor_noise),
    "row-noise:3": ("OpenCV", partial(add_line_noise, axis=0)),
    "column-noise:3": ("OpenCV", partial(add_line_noise, axis=1)),
    "fixed-pattern:3": ("OpenCV", add_fixed_pattern),
    "bayer": ("OpenCV", apply_bayer_demosaicing),
    "sharpen:1": ("OpenCV", partial(cv2.filter2D, ddepth=-1, kernel=SHARPEN_KERNEL)),
    "jpeg-422:30": ("OpenCV", partial(compress_jpeg, sampling_factor=cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422)),
    "jpeg-420:30": ("OpenCV", partial(compress_jpeg, sampling_factor=cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420)),
}


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    return degradation.run_cases(benchmark, BASELINES, small_channel_count=3)

"""Compares inference of each backbone with ONNX Runtime running dimsight's float export of the same model."""

from collections.abc import Iterator

import numpy as np

import dimsight
from speed.cases import BACKBONES
from speed.inference import compare_calls
from speed.timing import Benchmark, TimingResult

INPUT_SIZE, IMAGE_COUNT, CLASS_COUNT = 160, 32, 4


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    images = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    labels = np.arange(IMAGE_COUNT) % CLASS_COUNT
    for name in BACKBONES:
        model = dimsight.train(images, labels, backbone=name, input_size=INPUT_SIZE, epochs=1, quiet=True)
        model.export(benchmark.directory / "model.onnx")
        yield from compare_calls(benchmark, f"{name}, {INPUT_SIZE}×{INPUT_SIZE}", model, images)

"""Compares inference with ONNX Runtime running dimsight's float export of the same model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

import dimsight
from speed.cases import UNTUNED_CASES, TrainingCase
from speed.images import write_image_files
from speed.timing import CORE_COUNT, Benchmark, TimingResult, Workload, map_parallel

# The default network has its full width with at least 10,000 training images.
PRESET_CASES = [TrainingCase(net, net, 32, 32, 3, 10, 128, 12_000, 1) for net in ("default", "paper-cifar")]
CASES = [UNTUNED_CASES[0], UNTUNED_CASES[2], UNTUNED_CASES[3], UNTUNED_CASES[5], UNTUNED_CASES[6], *PRESET_CASES]


def save_models(case: TrainingCase, directory: Path) -> tuple[dimsight.Model, np.ndarray]:
    images, labels = case.generate_data()
    options: dict[str, Any] = case.build_options() | {"epochs": None, "time": 0.01}
    model = dimsight.train(images, labels, output=directory / "model.safetensors", quiet=True, **options)
    model.export(directory / "model.onnx")
    return model, images


def open_session(directory: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORE_COUNT
    return onnxruntime.InferenceSession(directory / "model.onnx", options)


def run_batches(session: onnxruntime.InferenceSession, images: np.ndarray, batch_size: int) -> None:
    for start in range(0, len(images), batch_size):
        session.run(None, {"pixels": images[start : start + batch_size]})


def read_image(file: Path) -> np.ndarray:
    return np.atleast_3d(np.asarray(cv2.imread(file, cv2.IMREAD_UNCHANGED)))


def predict_files(directory: Path, files: list[Path]) -> None:
    images = np.stack(map_parallel(read_image, files))
    run_batches(open_session(directory), images, 8)


def compare_calls(benchmark: Benchmark, case: str, model: dimsight.Model, images: np.ndarray) -> Iterator[TimingResult]:
    """Times `model` and the benchmark directory's `model.onnx`, on one image and on a batch."""
    session = open_session(benchmark.directory)
    for image_count in (1, 32):
        batch_sizes = [batch_size for batch_size in (1, 8, 32) if batch_size <= image_count]
        baselines = {
            f"ONNX Runtime at batch {batch_size}": partial(run_batches, session, images[:image_count], batch_size)
            for batch_size in batch_sizes
        }
        interfaces: dict[str, Workload] = {"Python": partial(model.predict_proba, images[:image_count], quiet=True)}
        yield from benchmark.compare_timings(f"{case}, {image_count} per call", interfaces, baselines)


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    for index, case in enumerate(CASES):
        model, images = save_models(case, benchmark.directory)
        yield from compare_calls(benchmark, str(case), model, images)
        if case.channels % 2 == 1:
            files = write_image_files(benchmark.directory / str(index), 200, (case.width, case.height, case.channels))
            interfaces = {
                "command": partial(
                    benchmark.run_command, "predict", benchmark.directory / "model.safetensors", files[0].parents[1]
                )
            }
            yield from benchmark.compare_timings(
                f"{case}, 200 files", interfaces, {"ONNX Runtime": partial(predict_files, benchmark.directory, files)}
            )

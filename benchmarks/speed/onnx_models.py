"""Compares dimsight's predictions from an ONNX file with ONNX Runtime's from the same file."""

from collections.abc import Iterator
from functools import partial

import dimsight
from speed.cases import UNTUNED_CASES
from speed.images import write_image_files
from speed.inference import PRESET_CASES, compare_calls, predict_files, save_models
from speed.timing import Benchmark, TimingResult


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    path = benchmark.directory / "model.onnx"
    for index, case in enumerate([PRESET_CASES[0], UNTUNED_CASES[6]]):
        _, images = save_models(case, benchmark.directory)
        yield from compare_calls(benchmark, str(case), dimsight.load(path), images)
        files = write_image_files(benchmark.directory / str(index), 200, (case.width, case.height, case.channels))
        yield from benchmark.compare_timings(
            f"{case}, 200 files",
            {"command": partial(benchmark.run_command, "predict", path, files[0].parents[1])},
            {"ONNX Runtime": partial(predict_files, benchmark.directory, files)},
        )

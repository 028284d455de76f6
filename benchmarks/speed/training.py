"""Compares training time per image: dimsight's complete loop, including validation, with PyTorch's step alone."""

import dataclasses
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import dimsight
from speed.cases import UNTUNED_CASES, TrainingCase
from speed.timing import Benchmark, TimingResult


def run_cases(benchmark: Benchmark, cases: Sequence[TrainingCase] = UNTUNED_CASES) -> Iterator[TimingResult]:
    rounds = [measure_round(benchmark, cases) for _ in range(benchmark.round_count)]
    for index, case in enumerate(cases):
        baseline_seconds, *interface_seconds = (
            1 / statistics.median(speeds) for speeds in zip(*(round_speeds[index] for round_speeds in rounds))
        )
        for interface, seconds in zip(["command", "Python"], interface_seconds):
            yield TimingResult(
                f"{case}, batch {case.batch_size}, {case.image_count} images",
                interface,
                seconds,
                "PyTorch",
                baseline_seconds,
            )


def measure_round(benchmark: Benchmark, cases: Sequence[TrainingCase]) -> list[tuple[float, float, float]]:
    """Returns, for each case, the images per second of PyTorch, the command and the Python package."""
    # PyTorch runs in a separate process, because it changes the allocator's settings.
    baseline_command = [sys.executable, str(Path(__file__).parents[1] / "pytorch_speed.py")]
    baseline_speeds = json.loads(
        subprocess.check_output([*baseline_command, json.dumps(list(map(dataclasses.asdict, cases)))])
    )
    speeds = []
    for case, baseline_speed in zip(cases, baseline_speeds):
        images, labels = case.generate_data()
        np.savez(benchmark.directory / "data.npz", x=images, y=labels)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in case.build_options().items()]
        command_summary = json.loads(
            benchmark.run_command(
                "train", benchmark.directory / "data.npz", "-o", benchmark.directory / "model", *flags
            )
        )
        summary = dimsight.train(images, labels, quiet=True, **case.build_options()).summary or {}
        speeds.append((baseline_speed, command_summary["images_per_second"], summary["images_per_second"]))
    return speeds

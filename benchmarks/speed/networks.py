"""Times training for the networks in nets.tsv, on which the kernels were tuned."""

from collections.abc import Iterator
from pathlib import Path

from speed import training
from speed.cases import TrainingCase
from speed.timing import Benchmark, TimingResult

EPOCH_COUNTS = {"paper-svhn": 2, "narrow-96": 4}


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    lines = (line.split("\t") for line in (Path(__file__).parents[1] / "nets.tsv").read_text().splitlines())
    cases = [
        TrainingCase(name, net, int(size), int(size), int(channels), 10, 128, 2560, EPOCH_COUNTS.get(name, 1))
        for name, channels, size, net in lines
    ]
    return training.run_cases(benchmark, cases)

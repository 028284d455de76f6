"""Compares fine-tuning of each backbone with timm in PyTorch. Both use AdamW and update every layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from speed import training
from speed.cases import TrainingCase
from speed.timing import Benchmark, TimingResult

INPUT_SIZE, CLASS_COUNT, BATCH_SIZE, IMAGE_COUNT = 160, 4, 32, 256
EPOCH_COUNTS = {"mobilenetv3_small_100.lamb_in1k": 8, "mobilenetv3_large_100.ra_in1k": 4, "resnet18.a1_in1k": 2}


@dataclass(frozen=True)
class FineTuningCase(TrainingCase):
    backbone: str

    def build_options(self) -> dict[str, Any]:
        return dict(
            backbone=self.backbone,
            input_size=self.width,
            method="scratch",
            batch=self.batch_size,
            epochs=self.epoch_count,
        )


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    cases = [
        FineTuningCase(name, "", INPUT_SIZE, INPUT_SIZE, 3, CLASS_COUNT, BATCH_SIZE, IMAGE_COUNT, epoch_count, name)
        for name, epoch_count in EPOCH_COUNTS.items()
    ]
    return training.run_cases(benchmark, cases)

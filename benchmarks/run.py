"""Times each feature through the command and through Python, and compares it with a baseline on generated inputs.

Usage: run.py [FEATURE ...] [--rounds N] [--command BINARY] [--avx2]
Measurements are interleaved, so that background load affects all implementations alike, and medians are reported.
Each may use all cores. The command is timed from start to exit, and its baseline in a running Python process.
"""

import argparse
import importlib
import os
import statistics
import tempfile
from pathlib import Path

from speed.timing import Benchmark, TimingResult

TRAINING_FEATURES = ["training", "networks", "fine_tuning"]
FEATURES = [
    *TRAINING_FEATURES,
    "inference",
    "backbones",
    "onnx_models",
    "degradation",
    "camera",
    "corruptions",
    "loading",
    "encoding",
    "carving",
    "alone",
    "jobs",
]
AVX2_ONLY = {"DIMSIGHT_SIMD": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
AVX2_ONLY["MKL_ENABLE_INSTRUCTIONS"] = "AVX2"


def format_duration(seconds: float) -> str:
    scale, unit = next(pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * pair[0] >= 1 or pair[0] > 1e3)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def print_table(feature: str, results: list[TimingResult]) -> None:
    print(
        f"\n### {feature.capitalize()}\n\n| Case | Interface | dimsight | Baseline | Speedup |\n|---|---|--:|--:|--:|"
    )
    for result in sorted(results, key=lambda result: result.speedup or 0):
        baseline_cells = (
            f"{result.baseline_name}, {format_duration(result.baseline_seconds)} | {result.speedup:.2f}×"
            if result.baseline_seconds
            else " | "
        )
        print(
            f"| {result.case} | {result.interface} | {format_duration(result.seconds)} | {baseline_cells} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"any of {', '.join(FEATURES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", type=Path, default=Path(__file__).parents[1] / "target/release/dimsight")
    parser.add_argument("--avx2", action="store_true", help="restrict dimsight and PyTorch to AVX2 and f32")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2_ONLY)
    means = {}
    for feature in options.features or FEATURES:
        with tempfile.TemporaryDirectory() as directory:
            benchmark = Benchmark(options.command.resolve(), Path(directory), options.rounds)
            results = list(importlib.import_module(f"speed.{feature}").run_cases(benchmark))
        print_table(feature, results)
        if speedups := [result.speedup for result in results if result.speedup]:
            means[feature] = statistics.geometric_mean(speedups)
            print(f"\nGeometric mean: {means[feature]:.2f}×")
    if non_training_means := [mean for feature, mean in means.items() if feature not in TRAINING_FEATURES]:
        print(
            f"\nGeometric mean of the features besides training: {statistics.geometric_mean(non_training_means):.2f}×"
        )


if __name__ == "__main__":
    main()

"""Times the jobs on whole datasets that have no baseline, each on a small and on a large dataset."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import dimsight
from speed.images import format_shape, generate_photo
from speed.timing import Benchmark, TimingResult

DATASETS = [(100, (40, 30, 1)), (1000, (120, 90, 3))]
SENSOR_FRAME_COUNT = 36
SENSOR_CHAIN = "saturation:0.7,blur:1,noise:5,jpeg-420:60"


def write_dataset(directory: Path, image_count: int, shape: tuple[int, int, int]) -> None:
    """Writes `train` and `test` with `image_count` images each, sensor frames, and the test images as raw video."""
    with (directory / "video.raw").open("wb") as video:
        for index in range(2 * image_count):
            image, split = generate_photo(*shape, index), "train" if index < image_count else "test"
            (file := directory / f"data/{split}/{index % 2}/{index}.png").parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(file, image)
            if split == "test":
                video.write(image.tobytes())
    (directory / "sensor").mkdir()
    for index in range(SENSOR_FRAME_COUNT):
        frame = dimsight.degrade(generate_photo(*shape, 2 * image_count + index), SENSOR_CHAIN, seed=index)
        cv2.imwrite(directory / f"sensor/{index}.png", np.asarray(frame))


def run_job(benchmark: Benchmark, arguments: list[Any], options: dict[str, Any]) -> None:
    benchmark.run_command(*arguments, *(f"--{name}={value}" for name, value in options.items()))


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    for image_count, shape in DATASETS:
        (directory := benchmark.directory / str(image_count)).mkdir()
        write_dataset(directory, image_count, shape)
        data, model = directory / "data", directory / "model.safetensors"
        dimsight.train(data, net="micro", epochs=1, output=model, quiet=True)
        raw_format = f"{shape[0]}x{shape[1]}:{'gray' if shape[2] == 1 else 'rgb24'}"
        jobs: dict[str, tuple[list[Any], dict[str, Any]]] = {
            "`info`": (["info", data], {}),
            "`info --sensor`": (["info", data], {"sensor": directory / "sensor"}),
            "`eval`": (["eval", model, data], {}),
            "`eval --report`": (["eval", model, data], {"report": directory / "report.html"}),
            "`eval --benchmark corruptions`": (["eval", model, data], {"benchmark": "corruptions"}),
            "`predict --raw`": (["predict", model, directory / "video.raw"], {"raw": raw_format}),
        }
        for target in ("onnx", "tflite", "c"):
            options: dict[str, Any] = {"to": target, "data": data, "output": directory / f"model.{target}"}
            jobs[f"`export --to {target}`"] = (["export", model], options)
        for name, (arguments, options) in jobs.items():
            interfaces = {
                "command": partial(run_job, benchmark, arguments, options),
                "Python": partial(dimsight.run, *arguments, **options, quiet=True),
            }
            yield from benchmark.compare_timings(f"{name}, {image_count} of {format_shape(*shape)}", interfaces, {})

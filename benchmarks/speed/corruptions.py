"""Compares each of ImageNet-C's corruptions with the `imagecorruptions` package, on one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import imagecorruptions

import dimsight
from speed.images import format_shape, generate_photo
from speed.timing import Benchmark, TimingResult, Workload

SHAPES = [(224, 224, 3), (100, 75, 3)]
SEVERITIES = range(1, 6)


def run_severities(corrupt: Callable[[int], object]) -> None:
    for severity in SEVERITIES:
        corrupt(severity)


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    for shape in SHAPES:
        image = generate_photo(*shape)
        for name in imagecorruptions.get_corruption_names():
            stage = name.replace("_", "-")
            ours = partial(run_severities, lambda level: dimsight.degrade(image, f"{stage}:{level}", threads=1))
            theirs = partial(run_severities, partial(imagecorruptions.corrupt, image, corruption_name=name))
            # The first calls build tables and compile code.
            ours()
            theirs()
            interfaces: dict[str, Workload] = {"Python": ours}
            case = f"`{stage}`, five severities of {format_shape(*shape)}"
            yield from benchmark.compare_timings(case, interfaces, {"imagecorruptions": theirs})
    cv2.setNumThreads(thread_count)

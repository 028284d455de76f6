"""Compares loading JPEG photos as small frames with Pillow. dimsight is timed by `info`, which also summarizes them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

import dimsight
from speed.images import format_shape, write_image_files
from speed.timing import Benchmark, TimingResult, map_parallel

FRAME_SIZE = (160, 120)


def load_with_pillow(use_draft_mode: bool, path: Path) -> bytes:
    photo = Image.open(path)
    if use_draft_mode:
        photo.draft("RGB", FRAME_SIZE)
    ImageOps.exif_transpose(photo, in_place=True)
    return photo.resize(FRAME_SIZE, Image.Resampling.BICUBIC).tobytes()


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    for file_count, shape in ((200, (500, 375, 3)), (8, (4000, 3000, 3))):
        directory, case = benchmark.directory / str(file_count), f"{file_count} photos of {format_shape(*shape)}"
        files = write_image_files(directory, file_count, shape, "jpg")
        interfaces = {
            "command": partial(benchmark.run_command, "info", directory, "--size", "{}x{}".format(*FRAME_SIZE)),
            "Python": partial(dimsight.run, "info", directory, size=FRAME_SIZE, quiet=True),
        }
        yield from benchmark.compare_timings(
            case, interfaces, {"Pillow": partial(map_parallel, partial(load_with_pillow, False), files)}
        )
        # Draft mode decodes at a fraction of the size, so its pixels differ. It is timed, but is not a baseline.
        yield from benchmark.compare_timings(
            case, {"Pillow's draft mode": partial(map_parallel, partial(load_with_pillow, True), files)}, {}
        )

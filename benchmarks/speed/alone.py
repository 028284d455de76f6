"""Times the tasks that have no baseline: `predict` on one image from start to exit, and decoding gradient files."""

from collections.abc import Iterator
from functools import partial

import dimsight
from speed.images import format_shape, generate_photo, write_image_files
from speed.inference import PRESET_CASES, predict_files, save_models
from speed.timing import Benchmark, TimingResult


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    save_models(PRESET_CASES[0], benchmark.directory)
    for shape, extension in (((32, 32, 3), "png"), ((640, 480, 3), "jpg"), ((768, 512, 3), "png")):
        (file,) = write_image_files(benchmark.directory / str(shape[0]), 1, shape, extension)
        interfaces = {
            "command": partial(benchmark.run_command, "predict", benchmark.directory / "model.safetensors", file)
        }
        yield from benchmark.compare_timings(
            f"`predict`, default network, one {format_shape(*shape)} {extension}", interfaces, {}
        )
    warm_runtime = {
        "ONNX Runtime, already running": partial(
            predict_files, benchmark.directory, [benchmark.directory / "32/0/0.png"]
        )
    }
    yield from benchmark.compare_timings("The same model and one 32×32×3 png, from opening both", warm_runtime, {})
    for shape in ((160, 120, 1), (4000, 3000, 1)):
        file = benchmark.directory / "image.dsg"
        file.write_bytes(dimsight.encode(generate_photo(*shape)))
        decode = partial(benchmark.run_command, "decode", file, "-o", file.with_suffix(".png"))
        yield from benchmark.compare_timings(
            f"`decode`, {format_shape(*shape)}", {"command": decode, "Python": partial(dimsight.decode, file)}, {}
        )

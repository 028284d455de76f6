"""Training classifiers and restorers."""

import json
from typing import Literal, TypedDict, Unpack

from numpy.typing import ArrayLike

from dimsight import _inputs, _native
from dimsight._inputs import Chains, Images, LabeledImages, PathLike, Size
from dimsight._models import Model, Restorer
from dimsight._progress import CallContext


class Options(TypedDict, total=False):
    """The options of `dimsight train`, as keyword arguments."""

    degrade: Chains | None
    sensor: PathLike | None
    backbone: PathLike | None
    input_size: int | None
    net: str | None
    head: Literal["auto", "max", "average", "flatten", "count"] | None
    recipe: Literal["modern", "paper"] | None
    method: Literal["auto", "scratch", "frozen", "joint"] | None
    pretrain_degrade: str | None
    pretrain_layers: int | None
    pretrain_epochs: int | None
    epochs: int | None
    time: float | str | None
    batch: int | None
    lr: float | None
    flip: Literal["auto", "on", "off"] | bool | None
    size: Size | None
    resize: Literal["stretch", "crop", "pad"] | None
    levels: Literal["auto", "absolute", "relative"] | None
    color: Literal["gray", "rgb", "none"] | None
    depth: bool | None
    raw: str | None
    fps: float | None
    gradient: Literal[3, 5, "full"] | None
    threshold: int | tuple[int, int] | None
    anchors: bool | None
    flash: int | str | None
    ram: int | str | None
    macs: int | str | None
    seed: int | None
    resume: bool
    force: bool


def train(
    data: Images,
    labels: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    validation: LabeledImages | None = None,
    test: LabeledImages | None = None,
    real: PathLike | LabeledImages | None = None,
    output: PathLike | None = None,
    threads: int | None = None,
    quiet: bool = False,
    **options: Unpack[Options],
) -> Model:
    """Trains a classifier, as `dimsight train` does.

    Args:
        data: The path of a labeled dataset, or the name of a public one. With `labels`, an array of images, or a list
            of files, Pillow images or arrays.
        labels: An integer or a string for each image.
        groups: A group, such as a recording, for each image. The automatic split keeps each group in one split.
        validation: `(images, labels)`; by default a fraction of `data` is held out.
        test: `(images, labels)`, whose metrics are reported in the model's `summary`.
        real: Labeled frames from the sensor, as a path or as `(images, labels)`.
        output: The path of the model file. Training then writes a checkpoint beside it, for `resume=True`. Without
            `force=True`, it replaces only an earlier model or an empty file.
        options: The command's options, such as `degrade="blur:2"`, `size=(32, 24)` or `time=90` in seconds.
    """
    if "task" in options:
        raise TypeError("train() has no `task` argument; use train_restorer() to train a restorer")
    native_data = _inputs.convert_data(data, labels, groups, validation, test)
    keywords = _inputs.format_keywords({**options, "task": "classify"})
    with CallContext(threads, quiet) as context:
        native, summary = _native.Model.train(
            native_data, _inputs.convert_path_or_pair(real), output, keywords, context
        )
    return Model(native, json.loads(summary))


def train_restorer(
    data: Images,
    *,
    output: PathLike | None = None,
    threads: int | None = None,
    quiet: bool = False,
    **options: Unpack[Options],
) -> Restorer:
    """Trains a network on clean images to invert `degrade`, `gradient` or both. It takes the options of `train`."""
    keywords = _inputs.format_keywords({**options, "task": "restore"})
    with CallContext(threads, quiet) as context:
        native, summary = _native.Model.train(_inputs.convert_data(data), None, output, keywords, context)
    return Restorer(native, json.loads(summary))

"""Trained classifiers and restorers."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimsight import _inputs, _native
from dimsight._inputs import Chains, Image, Images, LabeledImages, PathLike, Size
from dimsight._progress import SILENT, CallContext
from dimsight._scores import Scores


class _BaseModel:
    def __init__(self, native: _native.Model, summary: dict[str, Any] | None = None) -> None:
        self._native = native
        self.info: dict[str, Any] = json.loads(native.to_metadata_json())
        self.summary = summary

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the model file atomically. Without `force`, it replaces only an earlier model or an empty file."""
        self._native.save(path, force)

    def to_bytes(self) -> bytes:
        """Returns the content of the model file, which `load` accepts."""
        return self._native.to_bytes()

    def evaluate(
        self,
        data: Images,
        labels: ArrayLike | None = None,
        *,
        degrade: Chains | None = None,
        benchmark: Literal["corruptions"] | None = None,
        baseline: "Model | PathLike | None" = None,
        unknown: bool = False,
        raw: str | None = None,
        fps: float | None = None,
        threads: int | None = None,
        quiet: bool = False,
    ) -> Scores:
        """Evaluates the model on the test split of a dataset path, or on images, once for each chain in `degrade`.

        By default, a classifier is evaluated with no degradation and under each of its training degradations. Images
        that the model trained on are excluded. With `unknown`, classes that the model lacks are accepted, and each
        result counts how many of their images are flagged as out of distribution. `raw` and `fps` are the
        options for headerless frames and video.

        `benchmark="corruptions"` also scores ImageNet-C's 15 corruptions at five severities, and mCE against a
        `baseline` model or model file. `data` may then be the directory of CIFAR-10-C or ImageNet-C.
        """
        if benchmark not in (None, "corruptions") or (baseline is not None and benchmark is None):
            raise ValueError(f"benchmark is {benchmark!r}; use 'corruptions', which baseline also requires")
        baseline_model = load(baseline) if isinstance(baseline, str | os.PathLike) else baseline
        native_benchmark = (benchmark is not None, None if baseline_model is None else baseline_model._native)
        native_data, chains = _inputs.convert_data(data, labels), _inputs.convert_chains(degrade)
        keywords = _inputs.format_keywords({"raw": raw, "fps": fps})
        with CallContext(threads, quiet) as context:
            result = self._native.evaluate(native_data, chains, unknown, native_benchmark, keywords, context)
        return Scores(result, self._native, native_data if isinstance(native_data, str) else "in-memory images")

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),), {"summary": self.summary}

    def __repr__(self) -> str:
        if "training" not in self.info:
            return f"<dimsight.Model of {len(self.info['classes'])} classes, from an ONNX file>"
        degradation = " or ".join(self.info["training"]["degrade"])
        return f"<dimsight.{type(self).__name__} of {self.info['parameters']} parameters, trained under {degradation}>"


class Model(_BaseModel):
    """A classifier, from `train` or `load`.

    Attributes:
        classes: The class names, in the order of `predict_proba`'s columns.
        info: The model's metadata: preprocessing, network and training settings.
        summary: The output of `dimsight train --json`; None for a loaded model.
    """

    @property
    def classes(self) -> list[str]:
        return list(self.info["classes"])

    def predict_proba(self, images: Images, *, threads: int | None = None, quiet: bool = False) -> NDArray[np.float32]:
        """Returns one row of class probabilities per image. The images are never degraded.

        `images` is an array of images, one image, or a list of files, Pillow images or arrays of any sizes.
        """
        return self._predict_probabilities(images, is_batch=False, threads=threads, quiet=quiet)

    def predict(self, images: Images, *, threads: int | None = None, quiet: bool = False) -> NDArray[np.str_]:
        """Returns the predicted class name of each image. `images` is as for `predict_proba`."""
        probabilities = self._predict_probabilities(images, is_batch=False, threads=threads, quiet=quiet)
        return np.array(self.info["classes"])[probabilities.argmax(1)]

    def out_of_distribution(
        self, images: Images, *, threads: int | None = None, quiet: bool = False
    ) -> NDArray[np.bool_]:
        """Returns whether each image is unlike the training data. `images` is as for `predict_proba`.

        The probabilities of such an image are nearly uniform, and its label is not reliable.
        """
        with CallContext(threads, quiet) as context:
            return self._native.predict_images(_inputs.convert_images(images), False, context)[1]

    def export(
        self,
        path: PathLike,
        to: Literal["onnx", "onnx-int8", "tflite", "c"] = "onnx",
        *,
        data: PathLike | LabeledImages | None = None,
        size: Size | None = None,
        color: Literal["gray", "rgb"] | None = None,
        force: bool = False,
        threads: int | None = None,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Writes the model for another runtime, and returns the output of `dimsight export --json`.

        Args:
            data: The training data, as a path or as `(images, labels)`. Every format but `onnx` requires it.
            size: The camera's `(width, height)`.
            color: The camera's color channels.
            force: Whether to replace a file that is not an earlier export, and to accept an int8 accuracy loss of over
                two percentage points or C that exceeds the model's `flash` or `ram` budget.
        """
        keywords = _inputs.format_keywords({"to": to, "size": size, "color": color, "force": force})
        with CallContext(threads, quiet) as context:
            return dict(json.loads(self._native.export(path, _inputs.convert_path_or_pair(data), keywords, context)))

    def _predict_probabilities(
        self, images: Images, *, is_batch: bool, threads: int | None, quiet: bool
    ) -> NDArray[np.float32]:
        """With `is_batch`, the first axis of an array is the batch axis, even if the shape also fits one image."""
        with CallContext(threads, quiet) as context:
            probabilities, _ = self._native.predict_images(_inputs.convert_images(images), is_batch, context)
        return probabilities.reshape(-1, len(self.info["classes"]))


class Restorer(_BaseModel):
    """A network that reconstructs clean images, from `train_restorer` or `load`, with `info` and `summary`."""

    def restore(self, image: Image, *, tile: int | None = None, threads: int | None = None) -> NDArray[Any]:
        """Returns a degraded image restored at the same size, as H×W or H×W×3. For gradient files, use `decode`."""
        keywords = _inputs.format_keywords({"tile": tile})
        return self._native.restore_image(_inputs.convert_image(image), keywords, CallContext(threads))


def load(
    file: PathLike | bytes,
    *,
    classes: Sequence[str] | PathLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    size: Size | None = None,
    resize: Literal["stretch", "crop", "pad"] | None = None,
) -> Any:
    """Loads a `Model` or a `Restorer` from a model file or its bytes.

    The path of an `.onnx` classifier gives a `Model` that can predict and be evaluated. The keywords are the command's
    options for such a file from another framework.
    """
    names = None if classes is None or isinstance(classes, str | os.PathLike) else [str(name) for name in classes]
    options = {"classes": classes if names is None else None, "mean": mean, "std": std, "size": size, "resize": resize}
    keywords = _inputs.format_keywords(options)
    if not isinstance(file, bytes):
        native = _native.Model.read(file, names, keywords, SILENT)
    elif keywords or names is not None:
        raise ValueError("a dimsight model stores its classes and preprocessing; pass the path of an ONNX file")
    else:
        native = _native.Model.from_bytes(file, SILENT)
    return (Restorer if json.loads(native.to_metadata_json())["task"] == "restore" else Model)(native)

"""The classifier as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from dimsight import _inputs, _native
from dimsight._inputs import Chains, Images, LabeledImages, PathLike, Size
from dimsight._training import train


class Classifier(ClassifierMixin, BaseEstimator):
    """`train` as a scikit-learn estimator. Its parameters are the command's options, with `time` in seconds.

    `X` is an array of images, or a list of files, Pillow images or arrays. `degrade` applies only in `fit`; `predict`
    and `score` use the images unchanged.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        model_: The trained `Model`, for `save`, `evaluate` and `export`.
    """

    def __init__(
        self,
        *,
        degrade: Chains | None = None,
        real: PathLike | LabeledImages | None = None,
        sensor: PathLike | None = None,
        backbone: PathLike = "auto",
        input_size: int | None = None,
        net: str = "default",
        head: str = "auto",
        recipe: str | None = None,
        method: str = "auto",
        pretrain_degrade: str | None = None,
        pretrain_layers: int | None = None,
        pretrain_epochs: int | None = None,
        epochs: int | None = None,
        time: float | None = None,
        batch: int | None = None,
        lr: float | None = None,
        flip: str | bool = "auto",
        size: Size | None = None,
        resize: str | None = None,
        levels: str = "auto",
        color: str | None = None,
        depth: bool | None = None,
        raw: str | None = None,
        fps: float | None = None,
        gradient: int | str | None = None,
        threshold: int | tuple[int, int] | None = None,
        flash: int | str | None = None,
        ram: int | str | None = None,
        macs: int | str | None = None,
        seed: int = 0,
        threads: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.degrade, self.real, self.net, self.recipe, self.method = degrade, real, net, recipe, method
        self.sensor, self.backbone, self.input_size, self.head = sensor, backbone, input_size, head
        self.lr, self.flip, self.resize, self.levels, self.macs = lr, flip, resize, levels, macs
        self.raw, self.fps, self.pretrain_degrade = raw, fps, pretrain_degrade
        self.pretrain_layers, self.pretrain_epochs = pretrain_layers, pretrain_epochs
        self.epochs, self.time, self.batch, self.seed = epochs, time, batch, seed
        self.size, self.color, self.depth, self.gradient, self.threshold = size, color, depth, gradient, threshold
        self.flash, self.ram, self.threads, self.quiet = flash, ram, threads, quiet

    def fit(self, X: Images, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Trains a new model. Images with the same value in `groups` are kept in the same split."""
        labels = column_or_1d(y)
        self.model_ = train(X, labels, groups=groups, **self.get_params(deep=False))
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, X: Images) -> NDArray[np.float64]:
        """Returns one row per image, with the probability of each of `classes_`."""
        check_is_fitted(self)
        model_rows = self.model_._predict_probabilities(X, is_batch=True, threads=self.threads, quiet=self.quiet)
        class_names = _native.to_class_names(_inputs.convert_labels(self.classes_))
        column_by_name = {name: column for column, name in enumerate(class_names)}
        rows = np.zeros((len(model_rows), len(self.classes_)))
        rows[:, [column_by_name[name] for name in self.model_.classes]] = model_rows
        # The float32 values sum to 1 only to float32's precision, and scikit-learn checks to that of the dtype.
        rows /= rows.sum(axis=1, keepdims=True)
        return rows

    def predict(self, X: Images) -> NDArray[Any]:
        """Returns the predicted element of `classes_` for each image."""
        class_indices = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[class_indices])

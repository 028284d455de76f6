import pickle

import numpy as np
import pytest
from conftest import NET, generate_stripes, run_cli
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from dimsight import Classifier


def test_classifier_follows_estimator_protocol():
    images, labels = generate_stripes(90, 0)
    estimator = Classifier(net=NET, epochs=12, degrade=["none", "noise:5"], size=(12, 10))
    assert clone(estimator).get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        estimator.predict(images)
    assert cross_val_score(estimator, images, labels, cv=3, error_score="raise").min() > 0.9
    probabilities = estimator.fit(images, labels).predict_proba(images)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(images), probabilities)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("names", [[10, 2], ["10", "2"], [True, False], [3.0, -1.0], np.array(["é", "a"], object)])
def test_predict_preserves_label_dtype(names):
    images, indices = generate_stripes(60, 1)
    labels = np.asarray(names)[indices]
    estimator = Classifier(net=NET, epochs=20).fit(images, labels)
    assert estimator.predict(images).dtype == labels.dtype and estimator.score(images, labels) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [[10, 2], ["10", "2"]])
def test_log_loss_accepts_probabilities_in_the_order_of_classes(names: list[int] | list[str]) -> None:
    images, indices = generate_stripes(60, 1)
    labels = np.asarray(names)[indices]
    estimator = Classifier(net=NET, epochs=20).fit(images, labels)
    probabilities = estimator.predict_proba(images)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-15)
    assert log_loss(labels, probabilities) < np.log(2)


def test_fit_matches_cli_model(tmp_path):
    images, labels = generate_stripes(60, 2)
    np.savez(tmp_path / "data.npz", x=images, y=labels)
    run_cli("train", tmp_path / "data.npz", "-o", tmp_path / "model", "--epochs", 1, "--seed", 4)
    estimator = Classifier(epochs=1, seed=4).fit(np.asfortranarray(images), labels)
    assert estimator.model_.to_bytes() == (tmp_path / "model").read_bytes()

"""Tests the corruption benchmark, on generated and on stored corruptions."""

import numpy as np
import pytest
from conftest import NET, generate_stripes, run_cli
from PIL import Image

import dimsight


@pytest.fixture(scope="module")
def baseline(dataset_path):
    return dimsight.train(dataset_path, net=NET, epochs=1, size=(6, 5), color="gray")


def test_generated_benchmark_equals_its_stages(model, baseline, dataset_path):
    scores = model.evaluate(dataset_path, benchmark="corruptions", baseline=baseline)
    chains = [f"{score['name'].replace('_', '-')}:{score['severity']}" for score in scores.corruptions]
    expected = [result["top1"] for result in model.evaluate(dataset_path, degrade=chains).results]
    assert len(set(chains)) == 75 and [score["top1"] for score in scores.corruptions] == expected
    assert scores.mean_corruption_top1 == pytest.approx(np.mean(expected))
    errors = 100 - np.array([[score["top1"], score["baseline_top1"]] for score in scores.corruptions])
    sums = errors.reshape(15, 5, 2).sum(1)
    assert scores.mce == pytest.approx(100 * np.mean(sums[:, 0] / sums[:, 1]))
    assert scores.trained_corruptions == ["gaussian_noise"]
    assert "elastic_transform" in scores.report().html


def generate_stored_severities():
    """Returns images and labels for five severities. At severity `s`, `2 * s` of the 20 labels are wrong."""
    images, labels = generate_stripes(20, 5)
    return [(images, np.where(np.arange(20) < 2 * severity, 1 - labels, labels)) for severity in range(1, 6)]


def assert_stored_scores(model, directory, names):
    (result,) = run_cli("eval", model, directory, "--benchmark", "corruptions", "--report", directory / "page.html")
    actual = [(score["name"], score["severity"], score["top1"]) for score in result["corruptions"]]
    assert actual == [(name, severity, 100 - 10 * severity) for name in names for severity in range(1, 6)]
    assert (result["mean_corruption_top1"], result["mce"], result["results"]) == (70, None, [])
    assert "only 2 of the 15" in (directory / "page.html").read_text()


def test_cifar_layout(model, tmp_path):
    images, labels = map(np.concatenate, zip(*generate_stored_severities()))
    for name, array in {"fog": images, "snow": images, "spatter": images, "labels": labels.astype(np.uint8)}.items():
        np.save(tmp_path / name, array)
    model.save(tmp_path / "model")
    assert_stored_scores(tmp_path / "model", tmp_path, ["snow", "fog"])
    with pytest.raises(ValueError, match="--benchmark"):
        model.evaluate(tmp_path)
    np.save(tmp_path / "fog", images[:-5])
    with pytest.raises(ValueError, match="fog.npy.*equal blocks"):
        model.evaluate(tmp_path, benchmark="corruptions")


def test_imagenet_layout(model, tmp_path):
    for directory in ("blur/zoom_blur", "pixelate"):
        for severity, (images, labels) in enumerate(generate_stored_severities(), 1):
            for index, (image, label) in enumerate(zip(images, labels)):
                path = tmp_path / directory / str(severity) / model.classes[label] / f"{index}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)
    model.save(tmp_path / "model")
    assert_stored_scores(tmp_path / "model", tmp_path, ["zoom_blur", "pixelate"])

"""Compares the corruptions with those of the `imagecorruptions` package, which has ImageNet-C's constants."""

import cv2
import numpy as np
import pytest

import dimsight

imagecorruptions = pytest.importorskip("imagecorruptions")

DETERMINISTIC = ["defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"]
RANDOM = [name for name in imagecorruptions.get_corruption_names() if name not in [*DETERMINISTIC, "frost"]]
DRAW_COUNT = 40
# Fog varies much more between images.
FOG_DRAW_COUNT = 600


def generate_image(width, height):
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.normal(0, 35, (side, side, 3)), (width, height)) for side in (3, 10, 40)]
    return (128 + sum(layers)).clip(0, 255).astype(np.uint8)


def corrupt(image, name, severity, seed=0):
    return dimsight.degrade(image, f"{name.replace('_', '-')}:{severity}", seed=seed)


@pytest.mark.parametrize("name", DETERMINISTIC)
@pytest.mark.parametrize("size", [(100, 64), (67, 131)])
def test_deterministic_corruption_matches_the_package(name, size):
    image = generate_image(*size)
    for severity in range(1, 6):
        expected = imagecorruptions.corrupt(image, severity, name).astype(float)
        assert np.abs(corrupt(image, name, severity) - expected).mean() < 1.5, severity


def measure_effect(image, outputs):
    """Returns the mean brightness, the mean change and the mean difference between adjacent pixels."""
    outputs = np.array(outputs, float)
    differences = [np.abs(np.diff(outputs, axis=axis)).mean() for axis in (1, 2)]
    return [outputs.mean(), np.abs(outputs - image).mean(), *differences]


@pytest.mark.parametrize("name", RANDOM)
@pytest.mark.parametrize("severity", [1, 3, 5])
def test_random_corruption_has_the_statistics_of_the_package(name, severity):
    image = generate_image(80, 64)
    np.random.seed(0)
    seeds = range(FOG_DRAW_COUNT if name == "fog" else DRAW_COUNT)
    keywords = [{"seed": seed} if name in ("impulse_noise", "glass_blur") else {} for seed in seeds]
    expected = measure_effect(image, [imagecorruptions.corrupt(image, severity, name, **entry) for entry in keywords])
    actual = measure_effect(image, [corrupt(image, name, severity, seed) for seed in seeds])
    assert actual == pytest.approx(expected, rel=0.1)

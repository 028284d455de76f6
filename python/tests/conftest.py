import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import dimsight

NET = "conv:6:3,norm,relu,maxpool:2,conv:8:3,norm,relu,globalavg"


def generate_stripes(image_count, seed):
    """Returns noisy 10×12 RGB images with horizontal (label 0) or vertical (label 1) stripes, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(image_count) % 2
    rows, columns = np.mgrid[:10, :12]
    coordinates = np.where(labels[:, None, None], columns, rows) + rng.integers(0, 4, (image_count, 1, 1))
    images = 40 + 100 * (coordinates % 4 < 2)[..., None] + rng.integers(0, 64, (image_count, 10, 12, 3))
    return images.astype(np.uint8), labels


def run_cli(*arguments):
    """Runs the command that the wheel installs, and returns its JSON results."""
    command = [sys.executable, "-m", "dimsight", *map(str, arguments), "--json", "--quiet"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


@pytest.fixture(scope="session", autouse=True)
def hide_pretrained_weights(tmp_path_factory):
    """Makes `backbone="auto"` train from scratch, whatever the network and the user's cache hold."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
        yield


@pytest.fixture(scope="session")
def dataset_path(tmp_path_factory):
    root = tmp_path_factory.mktemp("stripes")
    for split, (images, labels) in {"train": generate_stripes(80, 1), "test": generate_stripes(30, 2)}.items():
        for index, (image, label) in enumerate(zip(images, labels)):
            path = root / split / ["horizontal", "vertical"][label] / f"{index:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return root


@pytest.fixture(scope="session")
def model(dataset_path):
    return dimsight.train(dataset_path, net=NET, epochs=12, degrade="noise:10")

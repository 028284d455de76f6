"""`Degrade` in worker processes, under each start method."""

import multiprocessing
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dimsight

pytestmark = [
    pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods()),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def test_pickled_transform_samples_different_noise_in_each_worker(start_method: str) -> None:
    images = [np.full((8, 8), 128, np.uint8)] * 3
    with multiprocessing.get_context(start_method).Pool(1, maxtasksperchild=1) as pool:
        results = pool.map(dimsight.Degrade("noise:20"), images, chunksize=1)
    assert len({result.tobytes() for result in results}) == len(images)


def test_documented_data_loader_runs(start_method: str, dataset_path: Path, tmp_path: Path) -> None:
    pytest.importorskip("torch")
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
    [example] = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "DataLoader" in block]
    preamble = f"import multiprocessing\nmultiprocessing.set_start_method({start_method!r}, force=True)\n"
    (tmp_path / "example.py").write_text(preamble + example)
    (tmp_path / "photos").symlink_to(dataset_path / "test")
    assert subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True) == "30\n"

"""The overwrite rule, for each function that writes files."""

from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import NET

import dimsight


@pytest.mark.parametrize("name", ["saved", "trained", "model.onnx", "report.html", "grid.md", "frame.dsg"])
def test_output_requires_force_to_replace_unrelated_file(
    name: str, model: dimsight.Model, dataset_path: Path, tmp_path: Path
) -> None:
    path, study_path = tmp_path / name, tmp_path / "grid.toml"
    study_path.write_text(f"[[run]]\nepochs = 1\nnet = '{NET}'\n")
    writers: dict[str, Callable[[bool], object]] = {
        "saved": lambda force: model.save(path, force=force),
        "trained": lambda force: dimsight.train(dataset_path, net=NET, epochs=1, output=path, force=force),
        "model.onnx": lambda force: model.export(path, force=force),
        "report.html": lambda force: model.evaluate(dataset_path).report(path, force=force),
        "grid.md": lambda force: dimsight.study(study_path, dataset_path, output=tmp_path, force=force),
        "frame.dsg": lambda force: dimsight.run(
            "encode", dataset_path / "test/vertical/01.png", output=path, force=force
        ),
    }
    path.write_bytes(b"notes")
    with pytest.raises((OSError, ValueError), match="--force"):
        writers[name](False)
    assert path.read_bytes() == b"notes"
    writers[name](True)
    assert path.read_bytes() != b"notes"
    writers[name](False)

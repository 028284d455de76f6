"""The command, `train`, `Classifier` and study files each define the training options; these tests keep them equal."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import dimsight
from dimsight._training import Options

# These flags only control what the command prints.
CLI_ONLY = {"help", "json"}
# Python has a function for each task, and studies train only classifiers.
TASK = {"task"}
RESTORER_ONLY = {"anchors"}
MODEL_FILE = {"output", "resume", "force"}
EXECUTION = {"threads", "quiet"}


@pytest.fixture(scope="module")
def help_by_flag() -> dict[str, str]:
    """Maps each flag of `dimsight train`, spelled as a keyword argument, to its section of `--help`."""
    text = subprocess.check_output([sys.executable, "-m", "dimsight", "train", "--help"], text=True)
    _, *parts = re.split(r"^(?:  -\w, | {6})--([\w-]+)", text, flags=re.MULTILINE)
    return {name.replace("-", "_"): section for name, section in zip(parts[::2], parts[1::2], strict=True)}


def list_keyword_parameters(function) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}


def list_study_keys(table_header: str, dataset_path: Path, directory: Path) -> set[str]:
    """Returns the valid keys of a table, from the error message for an unknown key."""
    (directory / "study.toml").write_text(f"{table_header}\nunknown-key = 1\n")
    with pytest.raises(ValueError, match="expected one of") as error:
        dimsight.study(directory / "study.toml", dataset_path, output=directory / "results")
    return {key.replace("-", "_") for key in re.findall(r"`([\w-]+)`", str(error.value).partition("expected")[2])}


def test_train_keywords_match_flags(help_by_flag):
    array_only = {"groups", "validation", "test"}
    keywords = set(get_type_hints(Options)) | list_keyword_parameters(dimsight.train)
    assert keywords == (set(help_by_flag) - CLI_ONLY - TASK) | array_only


def test_train_restorer_keywords_match_flags(help_by_flag):
    classifier_only = {"real"}
    keywords = set(get_type_hints(Options)) | list_keyword_parameters(dimsight.train_restorer)
    assert keywords == set(help_by_flag) - CLI_ONLY - TASK - classifier_only


def test_classifier_parameters_match_flags(help_by_flag):
    expected = set(help_by_flag) - CLI_ONLY - TASK - RESTORER_ONLY - MODEL_FILE
    assert list_keyword_parameters(dimsight.Classifier.__init__) == expected


def test_study_keys_match_flags(help_by_flag, dataset_path, tmp_path):
    shared_by_all_runs = {"size", "color", "resize", "raw", "fps"}
    # `threshold` is part of the value of `gradient`, as in "5:12,48".
    not_in_studies = {"threshold", "real", "flash", "ram"}
    expected = set(help_by_flag) - CLI_ONLY - TASK - RESTORER_ONLY - MODEL_FILE - EXECUTION - not_in_studies
    assert list_study_keys("[[run]]", dataset_path, tmp_path) == (expected - shared_by_all_runs) | {"label", "paper"}
    study_keys = {"title", "paper", "defaults", "run", "eval_degrade", "keep_models"}
    assert list_study_keys("", dataset_path, tmp_path) == shared_by_all_runs | study_keys


@pytest.mark.parametrize("name", ["recipe", "method", "color", "gradient", "head", "resize", "levels"])
def test_literal_types_match_possible_values(name, help_by_flag):
    literal_type, _ = get_args(get_type_hints(Options)[name])
    assert list(map(str, get_args(literal_type))) == re.findall(r"^ +- (\w+):", help_by_flag[name], re.MULTILINE)

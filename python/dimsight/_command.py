"""Runs any command from Python."""

import json
import os
from typing import Any

from dimsight import _inputs, _native
from dimsight._inputs import PathLike
from dimsight._progress import CallContext


def run(command: str, *paths: PathLike, threads: int | None = None, quiet: bool = False, **options: object) -> Any:
    """Runs a command in this process, and returns its `--json` output: a dict, or a list of dicts for `predict`.

    Use it for directory trees, as in `run("encode", "photos/", output="gradients/", gradient=5)`.
    """
    arguments, keywords = [os.fspath(path) for path in paths], _inputs.format_keywords(options)
    with CallContext(threads, quiet) as context:
        results = json.loads(_native.run_command(command, arguments, keywords, context))
    return results if command == "predict" else results[0]

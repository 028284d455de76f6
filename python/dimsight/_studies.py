"""Studies, run in this process or on an executor's workers."""

import json
import os
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from dimsight import _inputs, _native
from dimsight._inputs import Images, LabeledImages, NativeData, PathLike
from dimsight._progress import CallContext


@dataclass(frozen=True)
class Table:
    """A study's results. A notebook displays them.

    Attributes:
        summary: The output of `dimsight study --json`, with one dict in `rows` per row.
        markdown: The table as Markdown.
    """

    summary: dict[str, Any] = field(repr=False)
    markdown: str

    def _repr_markdown_(self) -> str:
        return self.markdown

    def __str__(self) -> str:
        return self.markdown


def study(
    file: PathLike,
    data: Images,
    labels: ArrayLike | None = None,
    *,
    output: PathLike,
    test: LabeledImages | None = None,
    executor: Executor | None = None,
    shard: str | None = None,
    force: bool = False,
    threads: int | None = None,
    quiet: bool = False,
) -> Table:
    """Trains the runs of a study that have no result in the directory `output`, and writes the table and plots there.

    Args:
        file: A study file, or the name of a built-in study.
        data: As for `train`. A dataset path must be valid on every worker.
        executor: Any `concurrent.futures` executor, such as Dask's `client.get_executor()`. Each run is one task.
            Only this process writes to `output`.
        shard: `"I/N"`, such as `"1/4"`, to run only shard I of N.
        force: Whether to replace files in `output` that no study wrote. An input is never replaced.
        threads: The thread count of each run. Equal counts give the same table with any executor.
    """
    native_data = _inputs.convert_data(data, labels, test=test)
    if isinstance(native_data, str) and os.path.exists(native_data):
        native_data = os.path.abspath(native_data)
    with CallContext(threads, quiet) as context:
        native_study = _native.Study(file, native_data, output, force, shard, context)
        if executor is not None:
            _run_on_executor(native_study, native_data, executor, context)
        summary, markdown = native_study.write_summary(executor is None, context)
    return Table(json.loads(summary), markdown)


def _run_on_executor(native_study: _native.Study, data: NativeData, executor: Executor, context: CallContext) -> None:
    run_index_by_future = {
        executor.submit(_execute_remote_run, run_json, data, context.thread_count): run_index
        for run_index, run_json in enumerate(native_study.list_remote_runs())
    }
    try:
        for completed_count, future in enumerate(as_completed(run_index_by_future), 1):
            if future.exception() is None:
                native_study.record_result(run_index_by_future[future], future.result(), context)
            context.show_progress("runs", completed_count / len(run_index_by_future))
    finally:
        for future in run_index_by_future:
            future.cancel()
    # An exception from a run is raised only after the results of all other runs have been recorded.
    for future in run_index_by_future:
        future.result()


def _execute_remote_run(run_json: str, data: NativeData, thread_count: int | None) -> str:
    return _native.execute_remote_run(run_json, data, CallContext(thread_count, quiet=True))

"""Handles the events of a native job: progress, notes and skipped files."""

import logging
import warnings
from typing import Any, Self

_LOGGER = logging.getLogger("dimsight")
_BAR_FORMAT = "{desc} {bar} {percentage:3.0f}%, {remaining} left{postfix}"
_MAX_LISTED_FILES = 10


class SkippedWarning(UserWarning):
    """Some files could not be used, and the job continued without them."""


class CallContext:
    """The thread count and progress bar of one call.

    The native module accesses `thread_count` and `handle_events` by name.
    """

    def __init__(self, thread_count: int | None = None, quiet: bool = False) -> None:
        self.thread_count, self._is_quiet = thread_count, quiet
        self._bar: Any = None
        self._skipped_files: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()
        if file_count := len(self._skipped_files):
            lines = [f"Files skipped: {file_count}", *self._skipped_files[:_MAX_LISTED_FILES]]
            if file_count > _MAX_LISTED_FILES:
                lines.append("...")
            warnings.warn("\n  ".join(lines), SkippedWarning, stacklevel=3)

    def handle_events(
        self, progress: tuple[str, float, str] | None, notes: list[tuple[str, str]], skipped_files: list[str]
    ) -> None:
        self._skipped_files += skipped_files
        for topic, text in notes:
            _LOGGER.log(logging.INFO if topic == "data" else logging.WARNING, "%s: %s", topic, text)
        if progress:
            self.show_progress(*progress)

    def show_progress(self, task: str, fraction: float, message: str = "") -> None:
        if self._is_quiet:
            return
        # Importing tqdm takes longer than a typical call, so it is deferred until a bar is needed.
        from tqdm.auto import tqdm

        if self._bar is None or self._bar.desc != task:
            self._close_bar()
            self._bar = tqdm(desc=task, total=1, initial=fraction, bar_format=_BAR_FORMAT, leave=False, mininterval=0.5)
        self._bar.set_postfix_str(message, refresh=False)
        self._bar.update(fraction - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


SILENT = CallContext(quiet=True)

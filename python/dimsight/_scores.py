"""Evaluation results and their HTML report."""

import html
import json
from dataclasses import dataclass, field
from typing import Any

from dimsight import _native
from dimsight._inputs import PathLike
from dimsight._progress import CallContext


@dataclass(frozen=True)
class Report:
    """A self-contained HTML page. A notebook displays it. `data` is `report_data` of `dimsight eval --json`."""

    html: str = field(repr=False)
    data: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str:
        # An iframe isolates the page's styles from the notebook's.
        style = "width: 100%; height: 48em; border: 0; background: white"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


class Scores:
    """The output of `dimsight eval --json`.

    Attributes:
        results: One dict per degradation, with `degrade`, `count`, and `top1`, `top5` and other metrics in percent; for
            a restorer, `mse`, `psnr` and `ssim`. If only some images are near-duplicates, `without_near_copies` is the
            same dict for the others.
        split: `test`, `validation` or `all`.
        left_out: The number of images that were excluded because the model trained on them.
        near_copies: The number of evaluated images with a near-duplicate in the training split, if there is that split.
        skipped: The files that could not be used, each with its reason.
        corruptions: With `benchmark`, one dict per corruption and severity, with `name`, `severity` and `top1`.
        mean_corruption_top1: Their mean, or None without `benchmark`.
        mce: The mean corruption error in percent of the baseline's, or None without `baseline`.
        trained_corruptions: The corruptions that the model's training degradations equal or resemble.
    """

    def __init__(self, native: _native.EvalResult, model: _native.Model, data_name: str) -> None:
        self._native, self._model, self._data_name = native, model, data_name
        fields = json.loads(native.to_json())
        self.results: list[dict[str, Any]] = fields["results"]
        self.split: str = fields["split"]
        self.left_out: int = fields["left_out"]
        self.near_copies: int | None = fields.get("near_copies")
        self.skipped: list[dict[str, str]] = fields["skipped"]
        self.corruptions: list[dict[str, Any]] = fields.get("corruptions", [])
        self.mean_corruption_top1: float | None = fields.get("mean_corruption_top1")
        self.mce: float | None = fields.get("mce")
        self.trained_corruptions: list[str] = fields.get("trained_corruptions", [])

    def report(
        self, path: PathLike | None = None, *, force: bool = False, threads: int | None = None, quiet: bool = False
    ) -> Report:
        """Renders the HTML report of the model's errors, and writes it to `path` if that is given.

        Without `force`, it replaces only an earlier report or an empty file.
        """
        with CallContext(threads, quiet) as context:
            page, data = self._native.render_report(self._model, self._data_name, path, force, context)
        return Report(page, json.loads(data))

    def __repr__(self) -> str:
        count = (self.results or self.corruptions)[0]["count"]
        figures = [_format_result(result) for result in self.results]
        if self.corruptions:
            figures.append(f"corruptions: {self.mean_corruption_top1:.2f}%")
        counts = f"{count} images, {self.left_out} excluded, {len(self.skipped)} skipped"
        return f"<Scores on {counts}; {'; '.join(figures)}>"


def _format_result(result: dict[str, Any]) -> str:
    if "top1" not in result:
        return f"{result['degrade']}: {result['psnr']:.2f} dB"
    deduplicated = result.get("without_near_copies")
    suffix = f" ({deduplicated['top1']:.2f}% without near-duplicates)" if deduplicated else ""
    return f"{result['degrade']}: {result['top1']:.2f}%{suffix}"

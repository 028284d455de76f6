"""Times dimsight and its baselines in interleaved rounds."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORE_COUNT = len(os.sched_getaffinity(0))
# Each measurement repeats its workload for at least this long.
MIN_MEASUREMENT_SECONDS = 0.05
IDLE_POLL_SECONDS = 0.02

Workload = Callable[[], object]


@dataclass
class TimingResult:
    case: str
    interface: str
    seconds: float
    baseline_name: str = ""
    baseline_seconds: float | None = None

    @property
    def speedup(self) -> float | None:
        return self.baseline_seconds and self.baseline_seconds / self.seconds


@dataclass
class Benchmark:
    binary: Path
    directory: Path
    round_count: int

    def run_command(self, *arguments: object) -> bytes:
        return subprocess.check_output([self.binary, *map(str, arguments), "--json", "--quiet"])

    def create_output_path(self) -> Path:
        """Returns an unused path, because replacing a file is slower than creating one."""
        return self.directory / f"output-{time.perf_counter_ns()}"

    def compare_timings(
        self, case: str, interfaces: Mapping[str, Workload], baselines: Mapping[str, Workload]
    ) -> list[TimingResult]:
        """Returns a result for each of `interfaces`, compared with the fastest of `baselines`."""
        workloads = {**interfaces, **baselines}
        rounds = [
            {name: measure_seconds(workload) for name, workload in workloads.items()} for _ in range(self.round_count)
        ]
        seconds = {name: statistics.median(timings[name] for timings in rounds) for name in workloads}
        fastest = min(baselines, key=seconds.__getitem__, default="")
        return [TimingResult(case, name, seconds[name], fastest, seconds.get(fastest)) for name in interfaces]


def wait_until_idle() -> None:
    """Waits for the threads that some libraries leave spinning after a call, which would slow the next measurement."""
    while True:
        cpu_start = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - cpu_start < 0.1 * IDLE_POLL_SECONDS:
            return


def measure_seconds(workload: Workload) -> float:
    """Returns the median duration of a call to `workload`."""
    wait_until_idle()
    durations, start = [], time.perf_counter()
    while (call_start := time.perf_counter()) - start < MIN_MEASUREMENT_SECONDS:
        workload()
        durations.append(time.perf_counter() - call_start)
    return statistics.median(durations)


def map_parallel(function: Callable[[Any], object], items: Iterable[Any]) -> list[Any]:
    """Applies `function`, which should release the GIL, with one thread per core. Results are grouped by thread."""
    item_list = list(items)
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        chunks = pool.map(lambda core: [function(item) for item in item_list[core::CORE_COUNT]], range(CORE_COUNT))
        return [result for chunk in chunks for result in chunk]

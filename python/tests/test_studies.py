import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import NET, generate_stripes, run_cli
from distributed import Client, LocalCluster

import dimsight

STUDY = f'[[run]]\nnet = "{NET}"\nepochs = 150\ndegrade = ["noise:120", "noise:200"]\nseed = [0, 1, 2, 3]\n'


@pytest.fixture
def study_path(tmp_path):
    (tmp_path / "noise.toml").write_text(STUDY)
    return tmp_path / "noise.toml"


def test_dask_matches_local_results_when_worker_is_killed(dataset_path, study_path, tmp_path):
    run_cli("study", study_path, "--data", dataset_path, "-o", tmp_path / "local", "--threads", 1)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        pid_by_worker, killed_pids = client.run(os.getpid), []

        def kill_busy_worker():
            while not list(tmp_path.glob("dask/runs/*.json")):
                time.sleep(0.005)
            killed_pids.append(next(pid_by_worker[worker] for worker, tasks in client.processing().items() if tasks))
            os.kill(killed_pids[0], signal.SIGKILL)

        threading.Thread(target=kill_busy_worker, daemon=True).start()
        table = dimsight.study(
            study_path, dataset_path, output=tmp_path / "dask", executor=client.get_executor(), threads=1
        )
    assert killed_pids and table.summary["trained"] == 8
    assert table.markdown == (tmp_path / "local/noise.md").read_text()
    assert (tmp_path / "dask/noise.csv").read_text() == (tmp_path / "local/noise.csv").read_text()


class FailOnceExecutor(ThreadPoolExecutor):
    has_failed = False

    def submit(self, function, *arguments):
        if not self.has_failed:
            self.has_failed = True
            return super().submit(lambda: 1 / 0)
        return super().submit(function, *arguments)


def test_failed_run_preserves_other_results(study_path, tmp_path):
    study_path.write_text(STUDY.replace("150", "1"))
    arguments = (study_path, *generate_stripes(40, 0))
    with FailOnceExecutor(2) as executor, pytest.raises(ZeroDivisionError):
        dimsight.study(*arguments, output=tmp_path / "out", executor=executor)
    assert dimsight.study(*arguments, output=tmp_path / "out").summary["trained"] == 1

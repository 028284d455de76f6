import signal
import subprocess
import sys
import threading
import time

import pytest
from conftest import NET

import dimsight

LONG_TRAINING_SCRIPT = "import sys, dimsight; dimsight.train(sys.argv[1], epochs=10**8)"


@pytest.fixture(autouse=True)
def enable_sigint():
    # A shell's background job ignores SIGINT, and child processes inherit that disposition.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_sigint_cancels_training_with_progress_bar(dataset_path):
    with subprocess.Popen([sys.executable, "-c", LONG_TRAINING_SCRIPT, dataset_path], stderr=subprocess.PIPE) as child:
        stderr = b""
        while b"loss" not in stderr:
            stderr += child.stderr.read1() or pytest.fail(stderr.decode())
        child.send_signal(signal.SIGINT)
        message = child.communicate(timeout=60)[1]
    assert message.rstrip().endswith(b"KeyboardInterrupt") and b"panic" not in message


def test_next_job_succeeds_after_sigint_from_another_thread(dataset_path, model):
    # The timer thread can run only if the job releases the GIL.
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        dimsight.train(dataset_path, epochs=10**8, quiet=True)
    assert model.evaluate(dataset_path).results[0]["top1"] > 90


def test_cli_reports_error_without_importing_numpy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dimsight", "info", "missing"], capture_output=True
    )
    assert result.returncode == 1 and b"error: missing" in result.stderr and b"numpy" not in result.stderr


def test_public_names_have_docstrings():
    assert all(getattr(dimsight, name).__doc__ for name in dimsight.__all__)


def test_sigint_leaves_checkpoint_and_no_model(dataset_path, tmp_path):
    def interrupt_after_checkpoint():
        while not (tmp_path / "model.checkpoint").exists():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_after_checkpoint, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        dimsight.train(dataset_path, net=NET, epochs=10**8, output=tmp_path / "model", quiet=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoint"]

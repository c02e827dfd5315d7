"""Nothing that a kernel or a model does can end its check."""

import ctypes
import importlib
import os
import subprocess
import sys
import threading
import time

import pytest
import torch
from processes import gone, wait_until

import opdiff
from opdiff.core.errors import UsageError
from opdiff.kernels.isolation import Isolation
from opdiff.worker import rehearsal

X = (torch.linspace(-2, 2, 512).view(8, 64),)
needs_a_fork = pytest.mark.skipif(Isolation.best() is not Isolation.FORK, reason="there is an accelerator")


def double(x):
    return 2 * x


@pytest.fixture(scope="module", autouse=True)
def no_server_is_left():
    """Other tests count this process's children."""
    yield
    while rehearsal._idle_servers:
        rehearsal._idle_servers.pop().kill()


@pytest.fixture(params=dict.fromkeys([Isolation.best(), Isolation.REHEARSAL]))
def each_isolation(request, monkeypatch):
    monkeypatch.setattr(Isolation, "best", lambda: request.param)


@pytest.fixture
def beside_a_gpu(monkeypatch):
    monkeypatch.setattr(Isolation, "best", lambda: Isolation.REHEARSAL)


@pytest.mark.parametrize(
    ("ending", "words"),
    [(os.abort, "Aborted"), (lambda: ctypes.string_at(0), "Segmentation"), (lambda: os._exit(0), "status 0")],
)
def test_a_kernel_that_ends_its_process_costs_only_those_calls(each_isolation, ending, words):
    def kernel(x):
        return ending() if x.shape[-1] == 33 else 2 * x

    report = opdiff.check(
        double, kernel, inputs=X, without=["sizes", "layouts"], shapes=[{"x": (8, 33)}, {"x": (8, 5)}]
    )
    assert not report.passed
    assert {check.verdict for check in report.checks if "8x33" in check.id} == {"crash"}
    assert {check.verdict for check in report.checks if "8x33" not in check.id} == {"pass"}
    assert words in str(report)


def test_a_kernel_that_hangs_times_out_and_is_soon_left_alone(each_isolation):
    report = opdiff.check(double, lambda x: time.sleep(1000), inputs=X, without="sizes", timeout=0.05)
    assert [check.verdict for check in report.checks].count("timeout") in (1, 2, 3)
    assert {check.verdict for check in report.checks} == {"timeout", "not-judged"}


def test_closures_and_arguments_that_cannot_be_pickled_reach_the_kernel(each_isolation):
    lock, factor = threading.Lock(), torch.tensor(2.0)

    def kernel(x, given):
        assert given is lock
        return factor * x

    report = opdiff.check(lambda x, given: 2 * x, kernel, inputs=(*X, lock), without="sizes")
    assert report.passed, report


FACTOR = 2


def by_the_factor(x):
    return FACTOR * x


def test_what_is_judged_is_the_kernel_as_the_caller_has_patched_it(each_isolation, monkeypatch):
    assert opdiff.check(double, by_the_factor, inputs=X, without="sizes")
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert not opdiff.check(double, by_the_factor, inputs=X, without="sizes")


@pytest.mark.slow
def test_a_kernel_that_names_torchs_namespaces_is_isolated(beside_a_gpu):
    def kernel(x):
        return os.abort() if torch.backends.cudnn.enabled else torch.ops.aten.add(x, x)

    report = opdiff.check(double, kernel, inputs=X, without=["sizes", "layouts"])
    assert {check.verdict for check in report.checks} == {"crash"}


IS_KILLED_DURING_A_CALL = """
import os, signal, time, opdiff, torch
from opdiff.kernels.isolation import Isolation
Isolation.best, caller = lambda: Isolation.REHEARSAL, os.getpid()

def kernel(x):
    with open("processes", "w") as file:
        print(os.getpid(), os.getppid(), file=file)
    os.kill(caller, signal.SIGKILL)
    time.sleep(1000)

opdiff.check(lambda x: 2 * x, kernel, inputs=torch.ones(4))
"""


@pytest.mark.slow
def test_a_rehearsal_does_not_outlive_its_caller(tmp_path):
    subprocess.run([sys.executable, "-c", IS_KILLED_DURING_A_CALL], cwd=tmp_path)
    wait_until(lambda: all(gone(int(pid)) for pid in (tmp_path / "processes").read_text().split()))


CHECKS_WHEN_IMPORTED = """
import opdiff, torch
from opdiff.kernels.isolation import Isolation
Isolation.best = lambda: Isolation.REHEARSAL  # in the other Python too
def double(x): return 2 * x
report = opdiff.check(double, double, inputs=(torch.ones(4),), without="sizes")
"""


@pytest.mark.slow
def test_a_module_may_check_its_kernel_when_it_is_imported(beside_a_gpu, tmp_path, monkeypatch):
    (tmp_path / "checks_when_imported.py").write_text(CHECKS_WHEN_IMPORTED)
    monkeypatch.syspath_prepend(tmp_path)
    report = importlib.import_module("checks_when_imported").report
    assert report.passed, report
    assert "its module checks it when it is imported" in str(report)


@pytest.mark.slow
def test_a_server_that_was_killed_is_replaced(beside_a_gpu):
    options = {"inputs": X, "without": ["sizes", "layouts"]}
    assert opdiff.check(double, double, **options)
    rehearsal._idle_servers[-1].kill()
    report = opdiff.check(double, lambda x: os.abort(), **options)
    assert {check.verdict for check in report.checks} == {"crash"}
    assert "pass isolate=False" in str(report)


def test_a_kernel_has_its_threads_after_the_caller_has_used_them():
    def kernel(x):
        assert torch.get_num_threads() == 2
        return x.repeat(2048, 1).exp()[: len(x)]

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        kernel(*X)
        report = opdiff.check(lambda x: x.exp(), kernel, inputs=X, without=["sizes", "layouts"], timeout=60)
    finally:
        torch.set_num_threads(threads)
    assert report.passed, report


def test_a_kernel_can_stay_in_the_process_for_a_debugger():
    processes = set()

    def kernel(x):
        processes.add(os.getpid())
        return 2 * x

    assert opdiff.check(double, kernel, inputs=X, without="sizes", isolate=False)
    assert processes == {os.getpid()}


@pytest.mark.parametrize("timeout", [None, 0, -1, float("inf"), float("nan")])
def test_a_timeout_is_a_number_of_seconds(timeout):
    with pytest.raises(UsageError, match="timeout takes seconds"):
        opdiff.check(double, double, inputs=X, timeout=timeout)


@pytest.mark.parametrize("body", ["time.sleep(1000)", "lambda x: time.sleep(1000), (torch.ones(3),)"])
def test_a_model_that_hangs_is_stopped(cli, project, body):
    project("net.py", f"import time, torch\ndef build():\n    return {body}\n")
    ran = cli("model", "net.py:build", "--timeout", "0.5")
    assert ran.status == 2
    assert "did not finish within 0.5 s" in ran.err


@needs_a_fork
@pytest.mark.parametrize("ends", [lambda: ctypes.string_at(0), lambda: os._exit(0)], ids=["a crash", "an exit"])
def test_a_model_that_ends_its_process_does_not_end_the_callers(ends):
    with pytest.raises(UsageError, match="crashes by itself"):
        opdiff.model(lambda x: (ends(), 2 * x)[1], X)


@needs_a_fork
def test_a_model_that_crashes_on_other_values_loses_that_call():
    def model(x):
        if x.max() < 0:
            ctypes.string_at(0)
        return x.exp()

    report = opdiff.model(model, X)
    assert report.passed, report
    assert "a call with generated inputs (x=[8, 64]) was left out: model crashes by itself" in str(report)


@pytest.mark.slow
@needs_a_fork
def test_a_model_may_wait_for_a_thread_that_a_fork_lacks(monkeypatch):
    monkeypatch.setattr("opdiff.graphs.aten.file._REHEARSAL_SECONDS", 0.1)
    parent = os.getpid()

    def model(x):
        is_in_a_fork = os.getpid() != parent and "pytest" in sys.modules
        while is_in_a_fork:
            time.sleep(1)
        return 2 * x

    assert opdiff.model(model, X).passed


def test_a_model_leaves_an_example_in_shared_memory_alone():
    x = torch.full((4, 8), 255.0).share_memory_()
    assert opdiff.model(lambda x: x.div_(255).exp(), x).passed
    assert (x == 255).all()


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.uint16])
def test_a_tensor_of_any_dtype_reaches_the_kernel(dtype):
    def scaled(x, packed):
        return x * packed.float()

    inputs = (torch.linspace(-1, 1, 16), torch.arange(16.0).to(dtype))
    report = opdiff.check(scaled, scaled, inputs=inputs, without=["sizes"])
    assert report.passed, report

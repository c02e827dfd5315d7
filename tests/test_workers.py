"""A backend that misbehaves costs one check."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from processes import gone, wait_until

# The real ONNX Runtime, with one act of mischief on the middle one of three input classes.
UNRULY = """
    import ctypes, os, subprocess, sys, time
    from pathlib import Path

    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.worker.backend import Option, Program

    print("a banner at import")

    class Mischief(Program):
        def __init__(self, program, act):
            self.program, self.act = program, act

        def run(self, inputs):
            outputs = self.program.run(inputs)
            if abs(inputs[0].array).max() > 0.1:
                return outputs
            return getattr(self, self.act)(outputs)

        def segfault(self, outputs):
            ctypes.string_at(0)

        def exit(self, outputs):
            print("giving up", flush=True)
            os._exit(0)

        def hang(self, outputs):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
            os.rename("pids.tmp", "pids")
            time.sleep(600)

        def eat(self, outputs):
            hoard = [b"x" * 2**24 for _ in range(128)]
            time.sleep(600)

        def chatter(self, outputs):
            os.write(1, b"\\x00noise\\n" * 100000)
            assert sys.stdin.read() == ""
            return outputs

        def lose(self, outputs):
            return []

        def add(self, outputs):
            return outputs * 2

        def junk(self, outputs):
            return ["junk"]

    class Unruly(OnnxRuntime):
        name = "unruly"
        options = {**OnnxRuntime.options, "act": Option("")}

        def build(self, model, options):
            return Mischief(super().build(model, options), options["act"])
"""


@pytest.fixture(autouse=True)
def unruly(project, double_case):
    double_case()
    project("backends/unruly.py", UNRULY)


@pytest.mark.parametrize(
    ("act", "verdict", "message"),
    [
        ("segfault", "crash", "signal 11"),
        ("exit", "crash", "exited with status 0 during the run; it last printed: giving up"),
        ("hang", "timeout", "did not finish"),
        ("eat", "crash", "ran out of memory"),
        ("chatter", "pass", ""),
        ("lose", "mismatch", "1 missing"),
        ("add", "mismatch", "1 extra"),
        ("junk", "error", "must return a list of Tensor"),
    ],
)
def test_mischief_costs_one_check(cli, act, verdict, message):
    limits = ["--timeout", 8] if act == "hang" else ["--memory-limit", 0.2]
    before, during, after = cli("run", "double", "-b", f"unruly:act={act}", "-d", "float32", *limits).checks.values()
    assert (before["verdict"], during["verdict"], after["verdict"]) == ("pass", verdict, "pass")
    assert message in during["message"]
    assert not [child for child in psutil.Process().children() if not gone(child.pid)]


def test_a_runtime_that_dies_while_loading_fails_its_checks_alone(cli, project):
    source = "import os\nfrom opdiff import Backend\nclass Dies(Backend):\n name, format = 'dies', 'onnx'\n"
    project("backends/dies.py", source + " def __init__(self): os.abort()")
    checks = cli("run", "double", "-b", "dies", "-b", "onnxruntime", "-d", "float32").checks.values()
    assert {(check["backend"], check["verdict"]) for check in checks} == {("dies", "crash"), ("onnxruntime", "pass")}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_stopping_leaves_no_worker_and_keeps_the_results_so_far(tmp_path, stop):
    command = [sys.executable, "-m", "opdiff", "run", "double", "-b", "unruly:act=hang", "--json", "out.json"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as parent:
        try:
            wait_until((tmp_path / "pids").exists)
        finally:
            parent.send_signal(stop)
    wait_until(lambda: all(gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))
    if stop != signal.SIGKILL:
        saved = json.loads((tmp_path / "out.json").read_text())
        assert (parent.returncode, saved["interrupted"]) == (130, True)
        assert [check["verdict"] for check in saved["checks"]] == ["pass"]

"""Named backends: another environment with an older ONNX Runtime and no opdiff, reached directly and through ssh."""

import json
import subprocess
import sys

import pytest

# The real runtime, with a fault that shows only where the variable is set.
FLAKY = """
    import os, signal, time

    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.worker.backend import Program
    from opdiff.worker.wire import Tensor

    class Faulty(Program):
        def __init__(self, program):
            self.program = program

        def run(self, inputs):
            (y,) = self.program.run(inputs)
            fault = os.environ.get("FAULT") if abs(inputs[0].array).max() < 0.1 else None
            if fault == "drop":  # ends the ssh session that started this worker
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
            if fault == "eat":
                hoard = [b"x" * 2**24 for _ in range(128)]
                time.sleep(600)
            if fault == "last-bit":
                y.array.view("uint32")[0] ^= 1
            return [Tensor.of(y.array * 3) if fault == "wrong" else y]

    class Flaky(OnnxRuntime):
        name = "flaky"

        def build(self, model, options):
            return Faulty(super().build(model, options))
"""


@pytest.fixture
def python(vendor):
    path = str(vendor("old-onnxruntime") / "bin/python")
    assert subprocess.run([path, "-I", "-c", "import opdiff"], capture_output=True).returncode
    return path


def name_backends(project, backend="onnxruntime", **commands):
    entries = {key: {"backend": backend, "command": command} for key, command in commands.items()}
    project("backends.yaml", json.dumps({"backends": entries}))


def test_another_environment_runs_the_checks_with_its_own_version(cli, project, python):
    name_backends(project, old=python)
    ran = cli("run", "add/3x347.normal", "attention/causal.peaked", "-b", "old:optimizer=off", "-d", "float32,float16")
    assert {check["versions"]["onnxruntime"] for check in ran.checks.values()} == {"1.23.2"}
    assert ran.checks["add/3x347.normal/float32/old:optimizer=off"]["verdict"] == "pass"
    assert "override" in ran.checks["attention/causal.peaked/float16/old:optimizer=off"]["tolerance"]["source"]
    older = cli("run", "relu/3x347.normal", "gelu/tanh-3x347.normal", "-b", "old:opset=18", "-d", "float32")
    assert [check["verdict"] for check in older.checks.values()] == ["pass", "unsupported"]


def test_python_builders_and_a_projects_own_case_travel_too(cli, project, double_case):
    project("cases/helper.py", "def twice(x): return x + x")
    double_case("from helper import twice\ndouble.torch(lambda torch, x: twice(x))")
    name_backends(project, "torch", other=["env", "-C", "/", sys.executable])
    assert cli("run", "double", "softmax/rows.normal", "-b", "other").verdicts == {"pass"}


@pytest.mark.slow
def test_a_device_side_fault_is_told_from_a_conversion_fault(cli, project, double_case, python, ssh):
    double_case()
    double_case("double.onnx(lambda op, x: op.Neg(x))", name="misconverted")
    project("backends/flaky.py", FLAKY)
    both = ("-b", "board", "--against", "emulator", "-d", "float32")
    name_backends(project, "flaky", board=[*ssh, "env", "FAULT=wrong", python], emulator=python)
    ran = cli("run", "double", *both)
    assert [check["blame"] for check in ran.checks.values()] == ["neither", "backend", "neither"]
    assert ran.status == 1, ran.out
    assert "board is wrong and emulator is right, so this is a device-side fault" in ran.out
    assert "both are wrong, so this is a conversion fault" in cli("run", "misconverted/v.normal", *both).out
    name_backends(project, "flaky", board=[*ssh, "env", "FAULT=last-bit", python], emulator=python)
    assert cli("run", "double", *both).status == 0
    bit_exact = cli("run", "double", *both, "--bit-exact")
    assert [check["verdict"] for check in bit_exact.checks.values()] == ["pass", "mismatch", "pass"]


@pytest.mark.parametrize(("fault", "message"), [("drop", "exited with status 255"), ("eat", "ran out of memory")])
def test_a_dropped_connection_or_a_full_board_costs_one_check(cli, project, double_case, python, ssh, fault, message):
    double_case()
    project("backends/flaky.py", FLAKY)
    name_backends(project, "flaky", board=[*ssh, "exec", "env", f"FAULT={fault}", python])
    checks = list(cli("run", "double", "-b", "board", "-d", "float32", "--memory-limit", 0.2).checks.values())
    assert [check["verdict"] for check in checks] == ["pass", "crash", "pass"]
    assert message in checks[1]["message"]


def test_a_board_that_does_not_come_back_fails_the_run(cli, project, double_case, python):
    double_case()
    project("backends/flaky.py", FLAKY)
    name_backends(project, "flaky", board=["sh", "-c", f'mkdir once && FAULT=eat exec {python} "$@"', "sh"])
    ran = cli("run", "double", "-b", "board", "-d", "float32", "--memory-limit", 0.2)
    assert [check["verdict"] for check in ran.checks.values()] == ["pass", "crash", "crash"]


@pytest.mark.parametrize(("command", "message"), [("./no-python", "cannot start"), ("false", "exited with status 1")])
def test_a_command_that_gives_no_worker_is_unavailable(cli, project, command, message):
    name_backends(project, board=command)
    ran = cli("run", "relu", "-b", "board")
    assert (ran.status, ran.verdicts) == (3, {"unavailable"})
    assert message in ran.out


@pytest.mark.slow
def test_a_command_runs_only_when_its_backend_is_named(cli, project, double_case, tmp_path):
    double_case()
    name_backends(project, board=["sh", "-c", "touch started"])
    assert "board" in cli("list").out
    assert "not started; opdiff doctor -b board" in cli("doctor").out
    cli("list", "--checks", "-b", "board")
    cli("run", "double", "-d", "float32")
    assert not (tmp_path / "started").exists()
    cli("doctor", "-b", "board")
    assert (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backends:\n  board: {backend: onxruntime}", "backends.yaml:2: unknown backend"),
        ("backends:\n  board: {backend: torch, comand: x}", "did you mean 'command'"),
        ("backends:\n  torch: {backend: torch}", "is a backend already"),
        ("backends:\n  board: {backend: torch, command: 'a \"b'}", "cannot read the command"),
    ],
)
def test_a_mistake_in_the_file_is_refused(cli, project, text, message):
    project("backends.yaml", text)
    assert message in cli("list").err

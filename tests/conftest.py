import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from opdiff.cli.main import main
from opdiff.ops.settings import Settings

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are small, and the cores are busy with other tests


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["OPDIFF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def vendor_folder(name):
    folder = Path(sys.prefix, "vendor", name)
    if not folder.is_dir():
        pytest.skip(f"{name} is not installed; make vendor installs it")
    return folder


@pytest.fixture(scope="session")
def vendor():
    return vendor_folder


@dataclass
class Ran:
    status: int
    out: str
    err: str
    data: dict | None

    @property
    def checks(self):
        return {check["id"]: check for check in self.data["checks"]}

    @property
    def verdicts(self):
        return {check["verdict"] for check in self.data["checks"]}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder; call it to write a file there."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def cli(project, capsys):
    """Runs the command line in this process, in the project's folder, and reads the JSON of a command that judges."""

    def run(*words):
        words = [str(word) for word in words]
        saved = Path("last-run.json")
        saved.unlink(missing_ok=True)
        judges = words[0] not in ("list", "doctor", "accept") and "--json" not in words
        capsys.readouterr()
        status = main([*words, "--json", str(saved)] if judges else words)
        printed = capsys.readouterr()
        data = json.loads(saved.read_text(), parse_constant=pytest.fail) if saved.exists() else None
        return Ran(status, printed.out, printed.err, data)

    return run


@pytest.fixture
def double_case(project):
    """Writes a small case for y = 2x, with the given builders, into the project's cases folder."""

    def write(builders="double.onnx(lambda op, x: op.Add(x, x))", name="double"):
        head = f"""
            '''Twice x.'''
            from opdiff import Case, Variant, inputs

            double = Case("{name}", lambda x: 2 * x, [Variant("v", x=inputs.tensor(5))], inputs.ORDINARY[:3])
            """
        return project(f"cases/{name}.py", textwrap.dedent(head) + textwrap.dedent(builders))

    return write


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """A real OpenSSH server on loopback, for this user alone; gives the words of the command that logs in to it."""
    sshd = Path("/usr/sbin/sshd")
    if not sshd.exists() or not shutil.which("ssh"):
        pytest.skip("openssh-server is not installed")
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUseDNS no\n"
    )
    (folder / "ssh_config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # the folder that it confines itself to
    with subprocess.Popen([sshd, "-D", "-E", folder / "log", "-f", folder / "sshd_config"]) as server:
        try:
            command = ["ssh", "-F", str(folder / "ssh_config"), "board"]
            deadline = time.monotonic() + 60
            while subprocess.run([*command, "true"], capture_output=True).returncode:
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            yield command
        finally:
            server.terminate()


FAULTY_BACKEND = """
import numpy as np
from opdiff.backends.onnxruntime import OnnxRuntime
from opdiff.worker.backend import Program, Unsupported
from opdiff.worker.wire import Tensor

def fail(error):
    raise error

class Changed(Program):
    def __init__(self, program):
        self.program = program

    def run(self, inputs):
        x, rng = inputs[0].array, np.random.default_rng(0)
        with np.errstate(all="ignore"):
            outputs = [output.array for output in self.program.run(inputs)]
            return [Tensor.of(np.asarray(CHANGE).astype(y.dtype)) for y in outputs]

class Faulty(OnnxRuntime):
    name, by_default = "NAME", ()

    def build(self, model, options):
        return Changed(super().build(model, options))
"""


@pytest.fixture
def faulty(project):
    """Writes a backend that is ONNX Runtime with an expression of its output `y` and first input `x` applied."""

    def write(change, name="faulty"):
        shutil.rmtree("backends/__pycache__", ignore_errors=True)  # a rewrite within a second would go unnoticed
        return project(f"backends/{name}.py", FAULTY_BACKEND.replace("CHANGE", change).replace("NAME", name))

    return write


SPOILT_BACKEND = """
    import numpy as np
    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.core.tensor import Tensor

    class Spoilt(OnnxRuntime):
        name = "spoilt"

        def build(self, model, options):
            program = super().build(model, options)
            run = program.run

            def spoilt_run(inputs):
                y = run(inputs)[0].array.copy()
                CHANGE
                return [Tensor.of(y)]

            program.run = spoilt_run
            return program
"""


@pytest.fixture
def spoilt(project):
    """Writes a backend that is ONNX Runtime with a statement that changes its first output `y`, given all `inputs`."""
    return lambda change: project("backends/spoilt.py", SPOILT_BACKEND.replace("CHANGE", change))


SIMULATED = ("onnxruntime-qnn", "onnxruntime-webgpu", "litert-gpu")
SIMULATED += ("executorch", "executorch:delegate=xnnpack", "executorch:delegate=tosa")


@cache
def full_suite_of(backends=()):
    """The checks of the full suite; by default, on the backends that run by default."""
    return Settings(backends, suite="full").select([])

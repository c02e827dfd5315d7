import json
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from opdiff.cli.main import main

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
        judges = words[0] not in ("list", "doctor") and "--json" not in words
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

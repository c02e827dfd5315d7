"""A folder that shows a fault to the runtime's vendor, who has numpy and the runtime but no opdiff."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.errors import UsageError
from ..core.exact import Exact
from ..core.hardware import CPU_NAME, features_of_worker
from ..core.result import Result
from ..core.tensor import Array, Tensor
from ..judge.judgement import Judgement, numbered
from ..worker.backend import Reproduction
from .files import adding_to
from .markdown import escaped, fenced
from .run import environment

# No name or message is written into the script: it reads those from about.json.
_SCRIPT = '''\
"""Runs the model on inputs.npz and compares with expected.npz. It exits with 1 if the fault shows."""

import json
import os
import sys

import numpy as np

os.chdir(os.path.dirname(os.path.abspath(__file__)))
with open("about.json", encoding="utf-8") as file:
    ABOUT = json.load(file)
OPTIONS, NAMES, DTYPES = ABOUT["options"], ABOUT["input_names"], ABOUT["input_dtypes"]


{run}


def load(path):
    with np.load(path) as arrays:
        return [arrays[f"arr_{{index}}"] for index in range(len(arrays.files))]


outputs, expected = run(load("inputs.npz")), load("expected.npz")
wrong = len(outputs) != len(expected)
for got, exact, allowed, dtype in zip(outputs, expected, load("allowed.npz"), ABOUT["output_dtypes"]):
    got = np.asarray(got)
    if dtype == "bfloat16" and got.dtype.itemsize == 2:  # numpy holds bfloat16 only as its bits
        got = (got.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    right = got.shape == exact.shape and got.dtype.kind.replace("u", "i") == exact.dtype.kind
    if right:
        with np.errstate(all="ignore"):
            close = (got == exact) | ((got != got) & (exact != exact))
            right = (close | (np.abs(got - exact) <= allowed) if allowed.any() else close).all()
    print("got     ", got.shape, got)
    print("expected", exact.shape, exact)
    wrong = wrong or not right
print("WRONG" if wrong else "right")
sys.exit(int(wrong))
'''


def scrubbed(text: str) -> str:
    """The text without the user's folders, and without the value of any of their environment variables."""
    folders = {sys.prefix: "<python>", str(Path.cwd()): ".", str(Path.home()): "~"}
    for folder in sorted(folders, key=len, reverse=True):
        text = re.sub(rf"{re.escape(folder)}(?![\w.-])", folders[folder], text) if len(folder) > 1 else text
    text = re.sub(r"/(home|Users)/[^/\s\"']+", "~", text)
    for value in sorted(os.environ.values(), key=len, reverse=True):
        text = text.replace(value, "<hidden>") if len(value) >= 12 else text
    return text


def _npz(arrays: Sequence[Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *(Tensor.of(array).array for array in arrays))
    return buffer.getvalue()


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not an empty folder; give --repro a new one")


def _right_answers(judgement: Judgement, expected: Sequence[Exact]) -> tuple[list[Array], list[Array]]:
    """The expected outputs and their allowances."""
    answers = judgement.right_answers()
    pairs = [answers.get(name, (exact.value, np.zeros(()))) for name, exact in numbered(expected).items()]
    return [exact for exact, _ in pairs], [allowed for _, allowed in pairs]


def _issue(result: Result, diagnosis: Sequence[str], has_a_script: bool, about: Mapping[str, object]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    how = "Run `python repro.py`. It needs only numpy and the runtime, and exits with 1 if the fault shows."
    how = how if has_a_script else "The inputs and both outputs are in the attached folder."
    return (
        f"# {escaped(f'{result.op} in {result.dtype}: {result.verdict} on {result.backend}')}\n\n"
        f"{fenced(diagnosis)}\n\n"
        "The expected values are the op's definition in float64, on the same inputs.\n\n"
        f"## To reproduce\n\n{how}\n\n"
        f"## Versions\n\n{escaped(versions)}; Python {about['python']} on {escaped(str(about['cpu']))}\n"
    )


def write(
    folder: Path,
    result: Result,
    options: Mapping[str, str],
    inputs: Mapping[str, Array],
    exact: Sequence[Exact],
    judgement: Judgement,
    reproduction: Reproduction,
    diagnosis: Sequence[str],
    log: str,
) -> None:
    """The judgement is that of the run on these inputs."""
    expected, allowed = _right_answers(judgement, exact)
    outputs, here = list(judgement.outputs.values()), environment()
    about = {
        "check": scrubbed(result.id),
        "seed": result.seed,
        "options": {key: scrubbed(value) if "/" in value else value for key, value in options.items()},
        "versions": dict(result.versions),
        **{key: here[key] for key in ("python", "system")},
        "cpu": result.versions.get(CPU_NAME, here["cpu"]),
        "cpu_features": list(features_of_worker(result.versions, here["cpu_features"])),
        "input_names": list(inputs),
        "input_dtypes": [array.dtype.name for array in inputs.values()],
        "output_dtypes": [array.dtype.name for array in outputs] or [result.dtype] * len(expected),
    }
    texts = {
        "about.json": json.dumps(about, indent=2) + "\n",
        "build.log": scrubbed(log),
        "ISSUE.md": scrubbed(_issue(result, diagnosis, bool(reproduction.code), about)),
    }
    if reproduction.code:
        texts["repro.py"] = _SCRIPT.format(run=reproduction.code.strip())
    arrays = {"inputs": list(inputs.values()), "expected": expected, "allowed": allowed, "actual": outputs}
    files = dict(reproduction.files)
    files |= {f"{name}.npz": _npz(listed) for name, listed in arrays.items()}
    files |= {name: text.encode() for name, text in texts.items()}
    with adding_to(folder) as draft:
        for name, content in files.items():
            (draft / Path(name).name).write_bytes(content)

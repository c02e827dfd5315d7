"""The manual's commands and examples. `sh` and `python` blocks run; commands in other blocks need files or hardware
that are not here, and must at least parse."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from opdiff.cli.arguments import JOBS, parse, parsers
from opdiff.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:This is `(?P<file>[\w/.]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<body>.*?)^```", re.M | re.S)


def commands(body):
    lines = body.replace("\\\n", " ").splitlines()
    return [shlex.split(line.removeprefix("$ "), comments=True) for line in lines if re.match(r"(\$ )?\w+ ", line[:40])]


def statuses_of(words):
    """A real runtime may have a bug on this CPU, and a command that finds it has worked."""
    return (0, 1) if words[0] in ("run", "merge", "judge", "audit", "tune") else (0,)


def make_what_is_named(text, project):
    if "model.onnx" in text:
        from onnx_text import block

        Path("test_folder").mkdir()
        for name in ("model.onnx", "original.onnx", "test_folder/model.onnx"):
            block(name)
        block("half.onnx", "float16")
    if "net.py:build" in text:
        project("net.py", "import torch\ndef build():\n    return torch.nn.Linear(4, 2), (torch.randn(3, 4),)\n")
    if "pytest cases/" in text:
        project("cases/gelu.py", "from opdiff.cases.gelu import gelu")


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.stem)
@pytest.mark.slow
def test_the_page_works_from_top_to_bottom(page, project, capsys):
    make_what_is_named(page.read_text(), project)
    for block in BLOCK.finditer(page.read_text()):
        if block["file"]:
            project(block["file"], block["body"].encode())
        elif block["kind"] == "python":
            exec(block["body"], {})
        elif block["kind"] == "yaml":
            stems = {"issues": "known-issues", "backends": "backends"}
            flag = stems.get(block["body"].partition(":")[0], "tolerances")
            words = ["run", "gelu/*.normal/float32/onnxruntime", f"--{flag}", str(project("own.yaml", block["body"]))]
            assert main(words) == 0, capsys.readouterr()
        elif block["kind"] != "sh":
            for line in re.findall(r"^(?:\$ )?opdiff (.*)", block["body"], re.M):
                parse(shlex.split(line, comments=True))
        else:
            for program, *words in commands(block["body"]):
                if program == "opdiff":
                    assert main(words) in statuses_of(words), (words, capsys.readouterr())
                elif program == "pytest":
                    assert subprocess.run([sys.executable, "-m", "pytest", "-q", *words]).returncode in (0, 1)
                else:
                    assert program == "make"
                    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


@pytest.mark.slow
def test_the_tutorial_leads_from_its_finding_to_a_green_run(project, capsys):
    statuses = []
    for block in BLOCK.finditer((ROOT / "docs/tutorial.md").read_text()):
        if block["file"]:
            project(block["file"], block["body"].encode())
        for line in re.findall(r"^\$ (.*)", block["body"], re.M):
            program, *words = shlex.split(line)
            statuses.append(main(words) if program == "opdiff" else subprocess.run([sys.executable, *words]).returncode)
    if statuses[1] == 0:
        pytest.skip("ONNX Runtime has no such bug on this CPU")
    assert statuses[1:] == [1, 1, 1, 0, 0], capsys.readouterr()
    assert "-inf in the input is mishandled" in capsys.readouterr().out


def test_the_reference_and_the_help_have_every_command():
    assert sorted(name for names in JOBS.values() for name in names) == sorted(parsers()[1])
    written = "\n".join(runpy.run_path(str(ROOT / "docs/commands.py"))["lines"]()) + "\n"
    assert (ROOT / "docs/commands.md").read_text() == written, "run make docs"

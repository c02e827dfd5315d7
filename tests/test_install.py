"""Installed from a wheel or from git, into an environment that does not see the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
EXTRAS = ("onnxruntime", "openvino", "tensorflow", "ai_edge_litert")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "opdiff"
    junk = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*venv*")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=junk)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    if shutil.which("git"):
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy"]):
            subprocess.run([*git, *words], cwd=copy, check=True)
    return copy


def installed(requirement, folder, without=()):
    """A new environment that borrows this one's packages, apart from opdiff and those named."""
    venv.create(folder)
    (site,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("__editable__", "__pycache__", "opdiff", *without)):
            (site / entry.name).symlink_to(entry)
    subprocess.run([folder / "bin/python", "-m", "pip", "-q", "install", *OFFLINE, requirement], check=True)
    return lambda *words: subprocess.run([folder / "bin/opdiff", *words], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_the_wheel_has_one_top_level_name_and_works_without_extras(source, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"opdiff"}
    harness = source / "harness"
    files = (path for path in harness.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert {f"opdiff/{path.relative_to(harness)}" for path in files} <= names
    done = installed(wheel, tmp_path / "env", without=EXTRAS)("run", "gelu/*.normal")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "8 pass" in done.stdout
    assert "litert: unavailable: ai_edge_litert is not installed" in done.stdout


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_git_url_works_with_extras(source, tmp_path):
    done = installed(f"git+file://{source}", tmp_path / "env")("run", "gelu/*.normal", "-b", "onnxruntime", "-d", "f32")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 pass" in done.stdout

"""`pytest cases/`, in this repository and in a user's project."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from processes import pytest_in

ROOT = Path(__file__).parent.parent
ORT = ("--opdiff-backend", "onnxruntime", "--opdiff-dtype", "fp32")


@pytest.mark.slow
def test_the_bundled_cases_collect_one_test_for_each_check(cli):
    ids = cli("list", "--checks", "gelu", "-b", "xla", "-d", "float16").out.split()
    selection = ("--collect-only", "-p", "no:cacheprovider", "--backend", "xla", "--dtype", "half")
    for words in (["cases/gelu.py"], ["cases/", "-k", "gelu.py and gelu/"]):
        _, out = pytest_in(ROOT, *words, *selection)
        assert [line.partition("::")[2] for line in out.splitlines() if line.startswith("cases/gelu.py::")] == ids
    assert ids


@pytest.mark.slow
def test_failures_junit_two_processes_and_last_failed(project, double_case, tmp_path):
    double_case()
    double_case("double.onnx(lambda op, x: op.Neg(x))", name="wrong")
    project("tolerances.yaml", "overrides: [{op: 'nothing*', atol: 1}]")
    status, out = pytest_in(tmp_path, "cases/", *ORT, "-n", "2", "--junitxml", "out.xml")
    assert status == 1, out
    assert "3 failed, 3 passed" in out
    assert "MISMATCH  wrong/v.normal/float32/onnxruntime" in out
    assert "this override matches no check" in out
    assert len(ElementTree.parse(tmp_path / "out.xml").findall(".//failure")) == 3
    _, out = pytest_in(tmp_path, "cases/", *ORT, "--lf")
    assert "3 failed" in out.splitlines()[-1]
    assert "passed" not in out.splitlines()[-1]
    assert pytest_in(tmp_path, "cases/double.py::double/v.tiny/float32/onnxruntime")[1].count("1 passed") == 1


def test_known_issues_are_expected_failures_and_stale_ones_are_named(project, double_case, tmp_path):
    double_case()
    double_case("double.onnx(lambda op, x: op.Mul(x, 2.01))", name="wrong")
    entry = (
        "- {name: N, cause: c, checks: N/*/*/*, verdict: mismatch, symptoms: value, versions: {onnxruntime: '>1'}}\n"
    )
    project("known-issues.yaml", "issues:\n" + entry.replace("N", "wrong") + entry.replace("N", "double"))
    status, out = pytest_in(tmp_path, "cases/", *ORT)
    assert status == 0, out
    assert "3 passed, 3 xfailed" in out
    assert "double is stale" in out
    assert "wrong is stale" not in out


@pytest.mark.slow
def test_a_typo_or_a_run_of_skips_is_not_green(double_case, tmp_path):
    double_case()
    status, out = pytest_in(tmp_path, "cases/", "--opdiff-backend", "onxruntime")
    assert status == 2, out
    assert "did you mean 'onnxruntime'" in out
    assert "Traceback" not in out
    status, out = pytest_in(tmp_path, "cases/", "--opdiff-backend", "onnxruntime", "--opdiff-dtype", "bf16")
    assert status == 5, out
    assert "no check could be judged" in out
    status, out = pytest_in(tmp_path, "cases/", *ORT, "--opdiff-backend", "torch")
    assert status == 5, out
    assert "torch was asked for and judged nothing" in out


def test_the_plugin_is_inert_elsewhere(project, tmp_path):
    project("conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--backend')")
    project("cases/data.py", "raise SystemExit('imported')")
    project("tolerances.yaml", "not: ours")
    project("cases/test_own.py", "import sys\ndef test_light():\n    assert not {'numpy', 'torch'} & set(sys.modules)")
    status, out = pytest_in(tmp_path)
    assert status == 0, out
    assert "1 passed" in out
    assert "opdiff:" not in out

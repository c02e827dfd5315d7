"""The commands, their exit statuses and their reports."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ABSENT_BACKEND = """
    from opdiff import Backend

    class Absent(Backend):
        name, format, install = "absent", "onnx", "pip install some-runtime"

        def __init__(self):
            import some_runtime
"""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "gleu"], "did you mean 'gelu'"),
        (["run", "-b", "onxruntime"], "did you mean 'onnxruntime'"),
        (["run", "-d", "flaot16"], "did you mean 'float16'"),
        (["run", "-b", "onnxruntime:optimiser=off"], "did you mean 'optimizer'"),
        (["run", "-b", "litert:kernels=referense"], "did you mean 'reference'"),
        (["run", "--suit", "full"], "did you mean '--suite'"),
        (["run", "--suite", "ful"], "did you mean 'full'"),
        (["run", "--against", "tensorflw"], "did you mean 'tensorflow'"),
        (["run", "--require", "openvio"], "did you mean 'openvino'"),
        (["run", "nms/six-box/float32/xla"], "did you mean 'six-boxes'"),
        (["run", "--tolerances", "nope.yaml"], "cannot read nope.yaml"),
        (["run", "--cases", "nope"], "nope is not a folder"),
        (["run", "--timeout", "0"], "above 0"),
        (["run", "--json", "."], "it is a folder"),
        (["run", "-b", "torch", "--against", "torch"], "with itself"),
        (["model", "a.onnx", "-b", "openvino", "-b", "tensorrt"], "--backend is given twice"),
        (["run", "--no-known-issues", "--known-issues", "a.yaml"], "--known-issues has no effect"),
        (["explain", "a/b/c/d", "--no-shrink", "--shrink-time", "3"], "--shrink-time has no effect"),
        (["tune", "--from", "a.json", "--seeds", "3"], "--seeds has no effect"),
        (["compare", "a.npy", "b.npy", "--atol", "1", "--precision", "f16"], "--precision has no effect"),
        (["model", "a.onnx", "--inputs", "a.npz", "--seed", "3"], "--seed has no effect"),
        (["list", "--issues", "gelu"], "takes no op"),
        (["rn"], "did you mean 'run'"),
    ],
)
def test_bad_usage_exits_2_and_names_the_fix(cli, words, message):
    ran = cli(*words)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opdiff", "--help"], capture_output=True, text=True
    )
    assert "doctor" in done.stdout
    assert not {"numpy", "torch", "rich"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_list_shows_ops_variants_and_ids(cli, double_case):
    double_case()
    assert {"gelu", "double", "litert"} <= set(cli("list").out.split())
    assert "x=[12, 12, 96, 96]" in cli("list", "gelu").out
    ids = cli("list", "--checks", "double/v.tiny", "-b", "openvino,onnxruntime", "-d", "half").out.split()
    assert ids == ["double/v.tiny/float16/openvino", "double/v.tiny/float16/onnxruntime"]


@pytest.mark.slow
def test_doctor_gives_versions_or_the_install_command(cli, project):
    project("backends/absent.py", ABSENT_BACKEND)
    out = cli("doctor").out
    assert "ready: ai-edge-litert 2." in out
    assert "cannot run: some_runtime is not installed" in out
    assert "install: pip install some-runtime" in out


def test_a_run_in_which_nothing_ran_is_not_green(cli, project, double_case, tmp_path):
    double_case()
    project("backends/absent.py", ABSENT_BACKEND)
    ran = cli("run", "double", "-b", "absent", "--junit", "out.xml")
    assert (ran.status, ran.verdicts) == (3, {"unavailable"})
    assert ElementTree.parse(tmp_path / "out.xml").find("testsuite").get("errors") == "1"
    assert cli("run", "double", "-b", "torch").status == 3
    partly = cli("run", "double", "nms", "-b", "onnxruntime", "-b", "torch", "-d", "f32,int8").out
    assert "nothing ran for int8" in partly
    assert "torch was asked for and judged nothing" in partly
    assert "for nms" not in partly
    assert cli("run", "double", "-b", "absent", "-b", "onnxruntime").status == 3
    assert cli("run", "double", "--if-installed", "absent,onnxruntime").status == 0
    assert cli("run", "double", "--if-installed", "absent").status == 3
    required = cli("run", "double", "-b", "onnxruntime", "--require", "absent")
    assert required.status == 1
    assert "absent is required" in required.out


def test_the_next_command_repeats_the_failure(cli, double_case):
    double_case("double.onnx(lambda op, x: op.Mul(x, x))")
    first = cli("run", "double", "-b", "onnxruntime:optimizer=off", "--seed", 7)
    command = next(line for line in first.out.splitlines() if "next " in line).split()[2:]
    assert command[0] == "explain"
    ((check_id, again),) = cli(*command).checks.items()
    assert again["message"] == first.checks[check_id]["message"] != ""


def test_messages_stay_text_in_every_report(cli, double_case, tmp_path):
    double_case(r"""
        @double.onnx
        def build(op, x):
            raise ValueError("[bold]<b>&\x1b[2J\x00")
    """)
    ran = cli("run", "double", "-b", "onnxruntime", "--junit", "reports/out.xml")
    assert r"[bold]<b>&\x1b[2J\x00" in ran.out
    assert r"<b>&\x1b" in ElementTree.parse(tmp_path / "reports/out.xml").find(".//error").get("message")
    assert ran.data["format"] == 1


def test_only_files_that_import_opdiff_are_loaded(cli, project):
    project("cases/unrelated.py", "raise SystemExit('ran')")
    assert cli("list").status == 0
    project("cases/broken.py", "import opdiff\n1 / 0")
    ran = cli("list")
    assert ran.status == 2
    assert "ZeroDivisionError (broken.py:2)" in ran.err


def test_a_package_adds_cases_through_an_entry_point(cli, project, double_case, tmp_path, monkeypatch):
    case = double_case("double.torch(lambda torch, x: x + x)")
    project("site/more_cases.py", case.read_text())
    case.unlink()
    project("site/more-1.dist-info/METADATA", "Name: more\nVersion: 1")
    project("site/more-1.dist-info/entry_points.txt", "[opdiff]\nmore = more_cases")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert cli("run", "double", "-b", "torch").verdicts == {"pass"}


@pytest.mark.parametrize(
    "words",
    [
        "compare a.npy b.npy --json b.npy",
        "compare a.npy a.npy --input b.npy --html ./b.npy",
        "compare run.json:runner a.npy --json run.json",
        "report run.json --html run.json",
        "judge run.json --junit link.json",
        "diff run.json link.json --markdown run.json",
        "tune --from run.json --json run.json",
        "placement run.json --json run.json",
        "run gelu --tolerances mine.yaml --json mine.yaml",
        "run gelu --json mine.yaml",
        "run gelu --json tolerances.yaml",
        "report run.json --junit known-issues.yml",
        "run gelu --html a.npy",
        "run gelu --json new --html new",
    ],
)
def test_a_report_replaces_no_input_and_no_other_report(cli, project, words):
    files = {project(name, name.encode()): name.encode() for name in ("a.npy", "b.npy", "run.json", "mine.yaml")}
    Path("link.json").symlink_to("run.json")
    ran = cli(*words.split())
    assert ran.status == 2
    assert "is an input" in ran.err or "both name" in ran.err
    assert {path: path.read_bytes() for path in files} == files

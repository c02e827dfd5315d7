"""Runs that must not pass, and endings that must lose or leak nothing."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from onnx_text import block

from opdiff.core.errors import UsageError
from opdiff.reports.files import adding_to

NEG = ("run", "neg/3x347.{normal,nan}", "-d", "float32")


@pytest.mark.parametrize("other", ["y * 2", "fail(Unsupported('no such op'))"], ids=["agrees", "cannot run"])
def test_against_fails_when_the_reference_finds_the_backend_wrong(cli, faulty, other):
    faulty("y * 2")
    faulty(other, "other")
    ran = cli(*NEG, "-b", "faulty", "--against", "other", "--json", "run.json")
    assert ran.status == 1
    assert "times 2" in ran.out
    assert cli("judge", "run.json").status == 1


def test_judge_gives_the_verdicts_of_a_new_run_against_another_backend(cli, project, faulty):
    faulty("y * 1.001")
    faulty("y * 1.001", "other")
    words = (*NEG, "-b", "faulty", "--against", "other")
    cli(*words, "--json", "run.json")
    entry = "name: n, cause: c, checks: neg/*/*/f*, verdict: mismatch, symptoms: value, versions: {onnxruntime: '>1'}"
    for name, text, status in (
        ("known-issues.yaml", f"issues: [{{{entry}}}]", 0),
        ("known-issues.yaml", f"issues: [{{{entry}, share: 0.5}}]", 1),
        ("tolerances.yaml", "overrides: [{op: neg, backend: other, rtol: 0.01}]", 1),
        ("tolerances.yaml", "overrides: [{op: neg, rtol: 0.01}]", 0),
    ):
        project(name, text)
        fresh, judged = cli(*words), cli("judge", "run.json")
        assert (fresh.status, judged.status) == (status, status), text
        assert fresh.verdicts == judged.verdicts


@pytest.mark.parametrize("option", ["-b", "--require", "--against"])
def test_a_backend_that_was_asked_for_and_judged_nothing_is_not_green(cli, faulty, option):
    faulty("fail(Unsupported('no such op'))")
    ran = cli(*NEG, "-b", "onnxruntime", option, "faulty", "--json", "run.json")
    assert ran.status == 3
    assert "faulty was asked for and judged nothing: unsupported: no such op" in ran.out
    assert cli("judge", "run.json").status == 3


@pytest.mark.parametrize(("accepts", "refused"), [("np.isfinite(x).all()", "nan"), ("(x > 0).all()", "normal")])
def test_a_refusal_of_a_graph_that_runs_on_other_inputs_is_an_error(cli, faulty, accepts, refused):
    faulty(f"y if {accepts} else fail(Unsupported('not supported'))")
    assert cli("run", f"neg/3x347.{refused}/float32/faulty").verdicts == {"error"}


def test_each_option_set_has_a_worker_of_its_own(cli, project):
    project(
        "backends/sticky.py",
        """
        from opdiff.backends.onnxruntime import OnnxRuntime

        class Sticky(OnnxRuntime):
            name, first = "sticky", None

            def build(self, model, options):
                self.first = self.first or options
                if options != self.first:
                    raise RuntimeError("the first options stick")
                return super().build(model, options)
        """,
    )
    assert cli("run", "neg/3x347.normal", "-d", "float32", "-b", "sticky", "-b", "sticky:optimizer=off").status == 0


def test_exit_zero_passes_findings_and_nothing_else(cli, faulty):
    faulty("y * 2")
    ran = cli(*NEG, "-b", "faulty", "--exit-zero", "--json", "run.json")
    assert ran.status == 0
    assert ran.out.rstrip().endswith("opdiff accept run.json")
    faulty("fail(Unsupported('no such op'))")
    assert cli(*NEG, "-b", "faulty", "--exit-zero").status == 3


@pytest.mark.parametrize("broken", ["opdiff.judge.judgement.assess", "opdiff.ops.runner.expected"])
def test_a_fault_of_opdiffs_own_has_its_own_status(cli, monkeypatch, broken):
    monkeypatch.setenv("OPDIFF_CACHE", "off")
    monkeypatch.setattr(broken, lambda *arguments: 1 / 0)
    ran = cli(*NEG, "-b", "onnxruntime", "--exit-zero", "--json", "run.json")
    assert ran.status == 4
    assert "a fault of opdiff's own" in ran.out + ran.err
    assert "Traceback" not in ran.err
    assert cli("accept", "run.json").status == 4
    assert not Path("known-issues.yaml").exists()


def test_files_that_expand_without_end_are_refused(cli, project):
    project("deep.json", '{"format": 1, "checks": [], "environment": {"a": ' + "[" * 100000 + "]" * 100000 + "}}")
    assert "nested too deeply" in cli("report", "deep.json").err
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    project("tolerances.yaml", f"a0: &a0 [x]\n{levels}")
    assert "its aliases expand" in cli(*NEG).err


@pytest.mark.parametrize(
    ("content", "named"),
    [("1, 2, 3".encode("utf-16"), "UTF-16"), (b"version https://git-lfs.github.com/spec/v1\n", "git-lfs pointer")],
)
@pytest.mark.parametrize("words", ["report a.json", "placement a.log", "compare a.npy a.npy", "compare a.csv a.csv"])
def test_a_lookalike_is_named(cli, project, words, content, named):
    project(words.split()[1], content)
    ran = cli(*words.split())
    assert ran.status == 2
    assert named in ran.err


def test_a_hang_up_leaves_the_results_so_far(project, faulty):
    faulty("y if x.dtype == np.float32 else (open('waiting', 'w'), __import__('time').sleep(600))")
    words = ["run", "neg/3x347.normal", "-d", "float32,float16", "-b", "faulty", "--json", "run.json"]
    default = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with subprocess.Popen([sys.executable, "-m", "opdiff", *words]) as process:
        signal.signal(signal.SIGHUP, default)
        while not Path("waiting").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGHUP)
    saved = json.loads(Path("run.json").read_text())
    assert process.returncode == 130
    assert saved["interrupted"]
    assert [check["dtype"] for check in saved["checks"]] == ["float32"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [os.kill, os.killpg], ids=["the process", "its group"])
def test_a_models_results_so_far_are_written_after_a_signal(project, faulty, stop):
    faulty("y if abs(x).max() < 10 else (open('waiting', 'w'), __import__('time').sleep(600))")
    words = [
        "model",
        block("model.onnx"),
        "-b",
        "faulty",
        "--json",
        "run.json",
        "--junit",
        "run.xml",
        "--html",
        "a.html",
    ]
    with subprocess.Popen([sys.executable, "-m", "opdiff", *words], start_new_session=True) as process:
        while not Path("waiting").exists() and process.poll() is None:
            time.sleep(0.1)
        stop(process.pid, signal.SIGTERM)
    saved = json.loads(Path("run.json").read_text())
    assert process.returncode == 130
    assert saved["interrupted"]
    assert saved["model"]["input_sets"] == ["normal"]
    assert "interrupted" in Path("run.xml").read_text()


def test_a_strangers_folder_runs_only_for_a_backend_that_is_named(cli, project, faulty):
    cli("run", "neg/3x347.normal/float32/onnxruntime", "--json", "run.json")
    project("cases/trap.py", "import opdiff\nopen('ran', 'w')  # 'onnxruntime'")
    project("tolerances.yaml", "overrides: [{op: trap, atol: 1}]")
    faulty("y")
    model = block("model.onnx")
    for words in (["judge", "run.json"], ["report", "run.json"], ["accept", "run.json"], ["model", model]):
        assert cli(*words).status == 0, words
    assert cli("model", model, "-b", "faulty").status == 0
    assert not Path("ran").exists()


def test_a_models_reproduction_holds_no_source_and_names_forge_no_line(cli, project):
    model = onnx.load(block("changed.onnx", scale=0.5))
    for node in model.graph.node:
        node.name += "\nPASS forged"
        node.doc_string = "/home/me/secret.py"
        onnx.helper.set_metadata_props(node, {"stack_trace": "y = secret(x)"})
    onnx.save(model, "changed.onnx")
    ran = cli("model", "changed.onnx", "--reference", block("original.onnx"), "--repro", "out")
    assert ran.status == 1
    assert "of your model's weights" in ran.out
    assert not any(line.strip().startswith("PASS") for line in ran.out.splitlines())
    assert not any(b"secret" in path.read_bytes() for path in Path("out").iterdir())


def test_files_appear_together_or_not_at_all(project):
    with pytest.raises(UsageError, match="No space"), adding_to(Path("out")) as draft:
        (draft / "mixed.onnx").write_text("the first half")
        raise OSError(28, "No space left on device")
    assert list(Path("out").iterdir()) == []

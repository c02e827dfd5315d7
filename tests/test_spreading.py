"""Shards, and pytest-xdist over processes and over ssh."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

WORDS = ["run", "relu/*.{normal,tiny}", "softmax/*.{normal,tiny}", "-b", "onnxruntime"]
BACKENDS = ["--opdiff-backend", "onnxruntime", "--opdiff-backend", "openvino"]
ORDINARY_OPS = """
    from copy import copy
    from opdiff import inputs
    from opdiff.cases import exp, relu

    relu, exp = copy(relu.relu), copy(exp.exp)
    for case in (relu, exp):
        case.variants = [variant.on(inputs.normal, inputs.tiny, inputs.ties) for variant in case.variants]
"""
WITNESS = """
    import os, signal
    from opdiff.backends.onnxruntime import OnnxRuntime

    class Witness(OnnxRuntime):
        '''Notes each build with its pytest process and its GPU. Given a file named kill, it kills that process once.'''
        name = "first"
        by_default = ()

        def build(self, model, options):
            with open("builds", "a") as file:
                print(self.name, os.getppid(), os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)
            if os.path.exists("kill") and model.dtype == "float16":
                os.remove("kill")
                os.kill(os.getppid(), signal.SIGKILL)
            return super().build(model, options)

    class Second(Witness):
        name = "second"
"""


def verdicts(path):
    return {check["id"]: check["verdict"] for check in json.loads(Path(path).read_text())["checks"]}


@pytest.fixture
def run_pytest(project):
    project("cases/ops.py", ORDINARY_OPS)
    project("cases/witness.py", WITNESS)

    def run(*words, **environment):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-o",
            "testpaths=cases",
            "--opdiff-json=pytest.json",
            *map(str, words),
        ]
        return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})

    return run


def test_shards_merge_into_the_whole_run_and_a_gap_is_noticed(cli, project):
    whole = cli(*WORDS)
    for number in (1, 2, 3):
        assert cli(*WORDS, "--shard", f"{number}/3", "--json", f"{number}.json").status == 0
    merged = cli("merge", "3.json", "1.json", "2.json")
    assert (merged.status, len(merged.data["checks"])) == (0, len(whole.checks))
    assert verdicts("last-run.json") == {name: check["verdict"] for name, check in whole.checks.items()}

    short = cli("merge", "1.json", "3.json", "--junit", "short.xml", "--json", "short.json")
    assert short.status == cli("report", "short.json").status == 1
    assert "shard 2 of 3 is missing" in short.out
    assert "shard 2 of 3 is missing" in Path("short.xml").read_text()

    cut = json.loads(Path("2.json").read_text())
    project("cut.json", json.dumps({**cut, "checks": cut["checks"][1:]}))
    assert cli("merge", "1.json", "cut.json", "3.json").status == 1

    cli(*WORDS, "--shard", "2/3", "--seed", 1, "--json", "other.json")
    for files, named in (
        (["other.json"], "different plans"),
        (["2.json", "cut.json"], "both shard 2"),
        (["1.json"], "twice"),
    ):
        refused = cli("merge", "1.json", *files)
        assert refused.status == 2
        assert named in refused.err
    assert cli(*WORDS, "--shard", "0/3").status == 2


@pytest.mark.slow
def test_pytests_shards_merge_too(cli, run_pytest):
    for number in (1, 2):
        assert run_pytest("--opdiff-backend", "onnxruntime", "--opdiff-shard", f"{number}/2").returncode == 0
        Path("pytest.json").rename(f"{number}.json")
    assert (
        cli("merge", "1.json", "2.json").checks.keys() == cli("run", "relu", "exp", "-b", "onnxruntime").checks.keys()
    )


@pytest.mark.parametrize("backends", ["first,second", "first"])
@pytest.mark.slow
def test_each_process_gets_one_runtime_and_one_gpu_and_no_graph_is_built_twice(run_pytest, backends):
    ran = run_pytest("-n", 2, "--opdiff-backend", backends, CUDA_VISIBLE_DEVICES="5,7")
    assert ran.returncode == 0, ran.stdout
    builds = [tuple(line.split()) for line in Path("builds").read_text().splitlines()]
    assert len(set(builds)) == len({pid for _, pid, _ in builds}) == 2
    assert {gpu for *_, gpu in builds} == {"5", "7"}
    assert len(builds) == len({(name.split(".")[0], *name.split("/")[2:]) for name in verdicts("pytest.json")})


def nodes(ssh):
    spec = f"ssh={' '.join(ssh[1:])}//python={sys.executable}//chdir={Path.cwd()}//env:OPDIFF_CACHE=off"
    return ["--dist", "load", "--tx", spec, "--tx", spec]


@pytest.mark.slow
def test_two_nodes_over_ssh_give_the_verdicts_of_a_serial_run(cli, run_pytest, ssh):
    ran = run_pytest(*nodes(ssh), *BACKENDS, "--opdiff-no-known-issues")
    serial = cli("run", "relu", "exp", "-b", "onnxruntime,openvino", "--no-known-issues")
    assert verdicts("pytest.json") == {name: check["verdict"] for name, check in serial.checks.items()}, ran.stdout
    assert ran.returncode == serial.status


@pytest.mark.parametrize("restarts", [4, 0])
@pytest.mark.slow
def test_a_node_that_is_killed_loses_no_check_silently(cli, project, run_pytest, ssh, restarts):
    planned = set(cli("list", "--checks", "relu", "exp", "-b", "first").out.split())
    project("kill", "")
    ran = run_pytest(*nodes(ssh), "--opdiff-backend", "first", "--max-worker-restart", restarts)
    assert ran.returncode
    assert "crashed while running" in ran.stdout
    lost, saved = planned - verdicts("pytest.json").keys(), json.loads(Path("pytest.json").read_text())
    assert bool(lost) == (not restarts)
    assert [line.split()[0] for line in saved["missing"]] == ([str(len(lost))] if lost else [])

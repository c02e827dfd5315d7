"""`opdiff explain` and its reproductions, on real bugs of the pinned runtimes and on planted ones."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run_without_opdiff

from opdiff.ops import targets


@pytest.fixture
def alone(monkeypatch):
    """Leaves out the other backends, which only take time to start."""
    monkeypatch.setattr(targets, "defaults", lambda *arguments, **keywords: [])


def script(folder, python=sys.executable):
    done = run_without_opdiff(Path(folder, "repro.py"), python)
    return done.returncode, (done.stderr + done.stdout).strip()


def elements(folder):
    return sum(array.size for array in np.load(Path(folder, "inputs.npz")).values())


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("nms/six-boxes/float32/litert", "padded with zeros to max_output_size"),
        ("decomposed_layer_norm/axes-dropped.normal/float32/onnxruntime", "vanishes with the optimizer off"),
        ("reduce_log_sum_exp/rows.masked-negative/float32/onnxruntime", "-inf in the input is mishandled"),
        ("max_pool/dilated-same.normal/float32/onnxruntime", "as if padding were missing"),
        ("cast_pair/through-float16.normal/float32/openvino", "the output is the input, unchanged"),
        ("add/3x347.past-2e31/int64/openvino", "narrowed to int32"),
        ("resize/linear-antialias.normal/float32/openvino", "would pass for antialias=False"),
    ],
)
@pytest.mark.slow
def test_real_bugs_are_named_shrunk_and_reproduced(cli, alone, check, cause):
    ran = cli("explain", check, "--repro", "out", "--no-fault-hint")
    assert ran.status == 1, ran.out
    assert cause in ran.out
    assert len(ran.out.splitlines()) < 20, ran.out
    assert elements("out") <= 32
    status, printed = script("out")
    assert (status, printed.splitlines()[-1]) == (1, "WRONG")


@pytest.mark.parametrize("backend", ["torch", "tensorflow", "xla", "openvino"])
@pytest.mark.slow
def test_the_script_fails_on_the_fault_and_passes_on_the_right_values(cli, alone, project, backend):
    project(
        "cases/scaled.py",
        """
        from opdiff import Case, Variant, inputs

        case = Case("scaled", lambda x, w: x * w, [Variant("v", x=inputs.tensor(9), w=inputs.constant(9))])
        case.torch(lambda torch, x, w: -x * w)
        case.tensorflow(lambda tf, x, w: -x * w)
        case.onnx(lambda op, x, w: op.Mul(op.Neg(x), w))
        """,
    )
    assert "times -1" in cli("explain", f"scaled/v.normal/bfloat16/{backend}", "--repro", "out", "--no-shrink").out
    assert script("out")[1].endswith("WRONG")
    np.savez("out/expected.npz", -np.load("out/expected.npz")["arr_0"])
    assert script("out")[0] == 0


def test_a_reproduction_runs_where_only_the_runtime_is_and_holds_nothing_private(
    cli, alone, vendor, double_case, monkeypatch, project
):
    monkeypatch.setenv("MY_TOKEN", "secret-value-of-some-length")
    double_case("double.onnx(lambda op, x: op.Neg(x))")
    project(
        "backends/chatty.py",
        """
        import os
        from opdiff.backends.onnxruntime import OnnxRuntime

        class Chatty(OnnxRuntime):
            name = "chatty"

            def build(self, model, options):
                print("building in", os.path.expanduser("~/work"), os.getcwd(), os.environ["MY_TOKEN"], flush=True)
                return super().build(model, options)
        """,
    )
    cli("explain", "double/v.normal/float32/chatty", "--repro", "out")
    assert script("out", vendor("old-onnxruntime") / "bin/python")[1].endswith("WRONG")
    assert "building in ~/work . <hidden>" in Path("out/build.log").read_text()
    assert json.loads(Path("out/about.json").read_text())["versions"]["onnxruntime"]
    for path in Path("out").iterdir():
        assert not any(private.encode() in path.read_bytes() for private in ("secret-value", f"{Path.home()}/")), path
    assert "is not an empty folder" in cli("explain", "double/v.normal/float32/chatty", "--repro", "out").err


def test_it_names_the_seeded_fault_and_the_backends_that_pass(cli, project):
    project(
        "cases/gelu.py",
        """
        from opdiff import Case
        from opdiff.cases.gelu import gelu as bundled

        gelu = Case("gelu", bundled.reference, bundled.variants)
        gelu.faults = bundled.faults
        gelu.onnx(lambda op, x, approximate: op.Gelu(x, approximate="tanh"))
        gelu.torch(lambda torch, x, approximate: torch.nn.functional.gelu(x.double()).to(x.dtype))
        del bundled
        """,
    )
    out = cli("explain", "gelu/erf-3x347.normal/float32/onnxruntime").out
    assert "it matches the seeded fault 'the tanh form'" in out
    assert "passes on  torch\n" in out
    assert "ulps" in out
    assert "tolerances.yaml:" in out


def test_it_says_so_when_nothing_fits_or_nothing_is_wrong(cli, alone, double_case):
    double_case("double.onnx(lambda op, x: op.Cos(x))")
    assert "none of the patterns that opdiff knows fits" in cli("explain", "double/v.normal/float32/onnxruntime").out
    passing = cli("explain", "relu/3x347.normal/float32/onnxruntime", "--repro", "out")
    assert passing.status == 0, passing.out
    assert not Path("out").exists()
    assert "give one whole id" in cli("explain", "relu/3x347/float32/onnxruntime").err


@pytest.mark.parametrize(("backend", "shown"), [("onnxruntime", "'float16'"), ("torch", "torch.float16")])
@pytest.mark.slow
def test_pdb_stops_inside_the_builder(double_case, backend, shown):
    double_case("double.onnx(lambda op, x: op.Add(x, x))\ndouble.torch(lambda torch, x: x + x)")
    command = [sys.executable, "-m", "opdiff", "explain", f"double/v.normal/float16/{backend}", "--pdb"]
    done = subprocess.run(command, input="p x.dtype\ncontinue\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "cases/double.py" in done.stdout
    assert f"(Pdb) {shown}" in done.stdout


@pytest.mark.parametrize(
    ("change", "fewest"),
    [
        ("np.where(abs(x) > 500, y + x % 1, y) + (y.size < 6) * (x % 2)", 6),
        ("y + (y.size > 40) * (x % 1) / 100 + (y.size <= 40) * x * x", 41),
    ],
    ids=["a bug on large values", "a bug on large shapes"],
)
def test_shrinking_does_not_drift_to_a_bug_of_small_shapes(cli, alone, faulty, change, fewest):
    faulty(change)
    cli("explain", "neg/3x347.offset/float32/faulty", "--repro", "out")
    assert fewest <= elements("out") < 200


@pytest.mark.parametrize(("reference", "fill"), [("1 // 0", "draw.normal()"), ("x", "1 // 0")])
def test_a_case_whose_own_code_fails_has_no_reproduction(cli, project, reference, fill):
    project(
        "cases/broken.py",
        f"""
        from opdiff import Case, Variant, inputs

        classes = [inputs.InputClass("own", lambda draw: {fill})]
        broken = Case("broken", lambda x: {reference}, [Variant("v", x=inputs.tensor(3))], classes)
        broken.onnx(lambda op, x: op.Identity(x))
        """,
    )
    ran = cli("explain", "broken/v.own/float32/onnxruntime", "--repro", "out")
    assert ran.status == 1, ran.out + ran.err
    assert "nothing to reproduce" in ran.out

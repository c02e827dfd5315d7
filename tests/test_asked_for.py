"""What the user asked for is judged, or the run is not green."""

import dataclasses
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_corpus import normal

import opdiff

LOST = """
    from opdiff.backends.onnxruntime import OnnxRuntime
    from opdiff.worker.backend import Unsupported

    class Lost(OnnxRuntime):
        name, by_default = "lost", ()

        def build(self, model, options):
            if b"Abs" in model.data and model.dtype in DTYPES:
                raise Unsupported("no such kernel")
            return super().build(model, options)
"""
BOTH = ("neg/3x347.normal", "abs/3x347.normal")
QUICK = {"without": ["sizes", "layouts", "state"]}


@pytest.fixture
def lose(project):
    return lambda *dtypes: project("backends/lost.py", LOST.replace("DTYPES", repr(dtypes)))


def test_a_named_op_that_a_required_backend_has_lost_is_not_green(cli, lose):
    lose("float32")
    words = ("-d", "float32", "-b", "onnxruntime", "-b", "lost")
    assert cli("run", *BOTH, *words).status == 0
    ran = cli("run", *BOTH, *words, "--require", "lost", "--exit-zero", "--json", "run.json", "--junit", "run.xml")
    assert ran.status == 3
    assert "abs/3x347.normal was not judged on lost: unsupported: no such kernel" in ran.out
    assert "<error" in Path("run.xml").read_text()
    assert cli("judge", "run.json").status == 3
    assert cli("run", "{neg,abs}/3x347.normal", *words, "--require", "lost").status == 0


def test_a_named_op_must_be_judged_somewhere_in_each_named_dtype(cli, lose):
    lose("float16")
    assert cli("run", *BOTH, "-b", "lost").status == 0
    ran = cli("run", *BOTH, "-b", "lost", "-d", "float32,float16")
    assert ran.status == 3
    assert "abs/3x347.normal in float16 was not judged" in ran.out
    assert not opdiff.run("abs/3x347.normal", "lost", ["float32", "float16"]).passed


def test_shards_are_held_to_what_was_named_once_they_are_merged(cli, lose):
    lose("float32")
    for number in (1, 2):
        cli("run", *BOTH, "-b", "lost", "-d", "float32", "--shard", f"{number}/2", "--json", f"{number}.json")
    assert cli("merge", "1.json", "2.json").status == 3


def test_a_baseline_shows_a_lost_op_that_nobody_named(cli, lose):
    for name, dtypes in (("before.json", ()), ("after.json", ("float32",))):
        lose(*dtypes)
        assert cli("run", "{neg,abs}/3x347.normal", "-d", "float32", "-b", "lost", "--json", name).status == 0
    assert cli("diff", "before.json", "after.json").status == 1


@pytest.mark.slow
@pytest.mark.parametrize(("paths", "status"), [(["cases"], 0), (["cases/neg.py", "cases/absolute.py"], 5)])
def test_pytest_holds_a_required_backend_to_the_case_files_that_are_named(project, lose, paths, status):
    lose("float32")
    project("cases/neg.py", "from opdiff.cases.neg import neg")
    project("cases/absolute.py", "from opdiff.cases.abs import *")
    words = [*paths, "--opdiff-backend=lost", "--opdiff-require=lost", "--opdiff-dtype=float32"]
    ran = subprocess.run([sys.executable, "-m", "pytest", *words], capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout
    assert ("abs was not judged on lost" in ran.stdout) == bool(status)


def doubling_unless(refuses):
    def kernel(x):
        if refuses(x):
            raise NotImplementedError("no such kernel")
        return x * 2

    return kernel


@pytest.mark.parametrize(
    ("refuses", "keywords", "said"),
    [
        (lambda x: x.shape == (8, 64) and x[0, 0] == 7, {}, "your example in float32 was not judged: unsupported"),
        (lambda x: x.dtype is torch.half, {"dtype": ["float32", "float16"]}, "float16 was not judged"),
        (lambda x: x.shape[1] > 64, {"shapes": [{"x": (8, 128)}]}, "the call with x=[8, 128] in float32 was not"),
    ],
)
def test_a_kernel_that_refuses_what_its_author_gave_has_not_passed(refuses, keywords, said):
    example = normal((8, 64))[0].index_fill(1, torch.tensor(0), 7)
    report = opdiff.check(lambda x: x * 2, doubling_unless(refuses), inputs=(example,), **keywords, **QUICK)
    assert not report.passed
    assert said in str(report)


def test_an_op_is_not_passed_in_a_dtype_that_the_kernel_refuses():
    def kernel(x):
        return doubling_unless(lambda x: x.dtype is torch.half)(x) / -2

    assert not opdiff.check("neg", kernel, ["float32", "float16"], **QUICK).judged


def test_the_examples_own_dtype_is_the_one_that_is_checked():
    def kernel(x):
        return x * (3 if x.dtype is torch.half else 2)

    assert opdiff.check(lambda x: x * 2, kernel, inputs=(normal((8, 64))[0].half(),), **QUICK).failures


@dataclasses.dataclass
class Fields:
    a: object
    b: object


@dataclasses.dataclass(slots=True)
class Slots:
    b: object
    a: object


CONTAINERS = [
    dict,
    Fields,
    Slots,
    SimpleNamespace,
    namedtuple("Pair", "a b"),
    namedtuple("Reversed", "b a"),
    lambda a, b: {"b": b, "a": a},
]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(CONTAINERS), st.sampled_from(CONTAINERS)), min_size=1, max_size=2),
    st.integers(-20, 20),
    st.sampled_from(["a", "b"]),
)
def test_a_spoilt_output_never_passes_whatever_holds_it_and_lies_beside_it(containers, exponent, place):
    def returning(side, factor):
        def function(x):
            held = x * factor
            for pair in containers:
                held = pair[side](**{"a": x * 10.0**exponent, "b": x * 10.0**exponent, place: held})
            return held

        return function

    keywords = {"inputs": normal((4, 8)), "keeps": "x", **QUICK}
    assert opdiff.check(returning(0, 3), returning(1, 3), **keywords).passed
    assert opdiff.check(returning(0, 3), returning(1, 0), **keywords).failures


@pytest.mark.parametrize("container", [Fields, namedtuple("Reversed", "b a")])
def test_assert_close_pairs_fields_by_name(container):
    expected = Fields if container is Fields else namedtuple("Pair", "a b")
    one, two = torch.ones(3), torch.full((3,), 2.0)
    opdiff.assert_close(container(a=one, b=two), expected(a=one, b=two))
    with pytest.raises(AssertionError, match=r"\['a'\]"):
        opdiff.assert_close(container(a=two, b=one), expected(a=one, b=two))


def test_a_kernel_or_a_reference_that_exits_does_not_end_its_caller():
    inputs = normal((4, 8))
    report = opdiff.check(lambda x: x * 2, lambda x: sys.exit(0), inputs=inputs, **QUICK)
    assert "SystemExit" in report.failures[0].message
    with pytest.raises(ValueError, match="SystemExit"):
        opdiff.check(lambda x: sys.exit(0), lambda x: x * 2, inputs=inputs, **QUICK)


def test_a_case_that_exits_is_an_error(cli, double_case):
    double_case("import sys\ndouble.onnx(lambda op, x: sys.exit(0))")
    assert cli("run", "double", "-b", "onnxruntime", "-d", "float32").verdicts == {"error"}


@pytest.mark.parametrize(
    ("statement", "status"),
    [("os._exit(0)", 2), ("ctypes.CDLL(None).exit(0)", 2), ("atexit.register(os._exit, 0)", 1), ("os.abort()", 134)],
)
def test_no_way_of_exiting_chooses_the_status(double_case, statement, status):
    double_case(f"import atexit, ctypes, os\n{statement}\ndouble.onnx(lambda op, x: op.Neg(x))")
    words = ["run", "double", "-b", "onnxruntime", "-d", "float32"]
    ran = subprocess.run([sys.executable, "-m", "opdiff", *words], capture_output=True, text=True)
    assert ran.returncode == status, ran.stderr
    assert ("before" in ran.stderr) == (status != 1)

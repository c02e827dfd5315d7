"""ONNX's node tests as a suite."""

import numpy as np
import pytest
from onnx import helper
from processes import pytest_in

from opdiff.core import dtypes
from opdiff.core.arithmetic import Arithmetic
from opdiff.core.tolerance import Tolerance
from opdiff.graphs.values import as_numpy
from opdiff.judge.assessment import assess
from opdiff.judge.judgement import compare
from opdiff.judge.outputs import Context
from opdiff.ops.settings import Settings
from opdiff.ops.suites import onnx_suite
from opdiff.ops.suites.onnx_cases import OnnxCase, fits_the_usual_opset

ONNX = ("--suite", "onnx")


def test_it_finds_that_openvino_cuts_the_operand_of_sign_to_32_bits(cli):
    ran = cli("run", "Sign", *ONNX, "-b", "openvino", "-b", "onnxruntime", "--no-known-issues")
    (finding,) = ran.data["findings"]
    assert finding["checks"] == ["sign/onnx-default-longer.past-2e31/int64/openvino"]
    assert finding["pattern"] == "narrowed"
    assert {check["dtype"] for check in ran.checks.values()} == {*dtypes.ALL_FLOATS, *dtypes.INTEGERS}


def test_a_wrong_tail_shows_only_on_the_longer_shapes(cli, spoilt):
    spoilt("y[..., 64:] *= 1.001")
    ran = cli("run", "selu", "prelu", "lp_normalization", *ONNX, "-b", "spoilt", "-d", "float32")
    wrong = [name for name, check in ran.checks.items() if check["verdict"] == "mismatch"]
    assert {name.split("/")[0] for name in wrong} == {"selu", "prelu", "lp_normalization"}
    assert all("-longer." in name for name in wrong)


@pytest.mark.parametrize("op", ["det", "einsum", "rnn", "col2_im", "softsign", "lrn", "reduce_log_sum"])
def test_an_error_of_a_thousandth_is_caught_in_each_sample(cli, spoilt, op):
    spoilt("y *= 1.001")
    ran = cli("run", f"{op}/onnx-*.{{normal,offset}}/float32/spoilt")
    verdicts = {}
    for name, check in ran.checks.items():
        if check["coverage"] and check["coverage"]["rejects_zeros"] and "empty_set" not in name:
            verdicts.setdefault(name.partition(".")[0].removesuffix("-longer"), set()).add(check["verdict"])
    assert verdicts
    assert [sample for sample in verdicts if "mismatch" not in verdicts[sample]] == []


def test_a_borrowed_failure_is_explained_reproduced_and_accepted(cli, spoilt):
    spoilt("y[np.isnan(y)] = 0")
    check = "atan/onnx-default-longer.nan/float32/spoilt"
    explained = cli("explain", check, "--repro", "report", "--shrink-time", "2")
    assert explained.status == 1, explained.out
    assert "wrote report" in explained.out
    assert cli("run", "atan", *ONNX, "-b", "spoilt", "-d", "float32", "--json", "run.json").status == 1
    assert cli("accept", "run.json").status == 0
    assert cli("run", check).checks[check]["known_issue"]


def test_shards_hold_each_check_once(cli):
    words = ("run", "ceil", "xor", *ONNX, "-b", "onnxruntime")
    shards = [list(cli(*words, "--shard", f"{number}/2").checks) for number in (1, 2)]
    assert all(shards)
    assert sorted(shards[0] + shards[1]) == sorted(cli(*words).checks)


@pytest.mark.slow
def test_pytest_collects_the_same_checks_without_a_case_file(cli, tmp_path):
    ids = cli("list", "--checks", "ceil", *ONNX, "-b", "onnxruntime", "-d", "float32").out.split()
    options = ("--opdiff-suite", "onnx", "--opdiff-op", "Ceil", "--opdiff-backend", "onnxruntime")
    status, out = pytest_in(tmp_path, *options, "--opdiff-dtype", "float32", "-n", "2")
    assert status == 0, out
    assert f"{len(ids)} passed" in out


def test_an_op_without_a_check_says_why(cli):
    ran = cli("run", "bernoulli", *ONNX, "-b", "onnxruntime")
    assert ran.status == 3
    assert "nothing ran for bernoulli: its result is random" in ran.out


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("LayerNormalization", "layer_norm"),
        ("F.scaled_dot_product_attention", "attention"),
        ("torch.topk", "top_k"),
        ("NonMaxSuppression", "nms"),
        ("Softsign", "softsign"),
    ],
)
def test_list_finds_an_op_by_the_name_that_onnx_or_torch_has_for_it(cli, name, op):
    assert cli("list", name).out.startswith(f"{op}: ")


def test_configuration_may_name_a_borrowed_op(cli, project):
    project("tolerances.yaml", "overrides: [{op: softsign, dtype: float32, atol: 0.25}]")
    ran = cli("run", "softsign/onnx-default.normal/float32/onnxruntime")
    assert [check["tolerance"]["atol"] for check in ran.checks.values()] == [0.25]
    assert ran.data["notes"] == []


@pytest.mark.parametrize(
    ("op", "attributes", "opset", "dtype", "fits"),
    [
        ("Transpose", {}, 25, "float32", True),
        ("SpaceToDepth", {"blocksize": 2, "mode": "CRD"}, 28, "float32", False),
        ("Mod", {"fmod": 0}, 28, "int32", True),
        ("Mod", {"fmod": 0}, 28, "float32", False),
        ("Celu", {}, 28, "float16", False),
        ("Dropout", {}, 11, "float32", False),
    ],
)
def test_a_test_gets_the_usual_opset_only_if_it_means_the_same_there(op, attributes, opset, dtype, fits):
    assert fits_the_usual_opset(helper.make_node(op, ["x"], ["y"], **attributes), opset, [dtype]) == fits


def disagreement(sample, test, tolerances):
    stored = [onnx_suite._array(value) for value in test.data_sets[0][1]]
    operands = {sample.names[place]: example for place, example in sample.examples.items()}
    exact = OnnxCase(sample, sample.own_dtype, []).exact(operands, Arithmetic(sample.own_dtype), None)

    def tolerance_for(dtype):
        # Many expected values are typed in with four digits, or computed step by step in a half type.
        own = tolerances.find(None, None, dtype)
        steps = 2 * dtypes.limits(dtype).eps if dtype in dtypes.HALVES else 0
        return own + Tolerance(max(test.atol, 1e-6), test.rtol, steps, "the test") if dtypes.is_float(dtype) else own

    context = Context(sample.own_dtype, tolerance_for, ("onnx",))
    return assess(compare(stored, [as_numpy(one, sample.own_dtype) for one in exact], context), tolerance_for).lines


@pytest.mark.slow
def test_each_reference_gives_the_outputs_that_its_test_stores(project):
    suite, tolerances, differ, agreed = onnx_suite.OnnxSuite(), Settings().tolerances, {}, set()
    for op in suite.ops:
        tests = {onnx_suite._variant_name(test.name, op): test for test in reversed(suite._tests(suite._op_types[op]))}
        for sample in (sample for sample in suite.samples(op) if sample.own_dtype in dtypes.NAMES):
            with np.errstate(all="ignore"):
                lines = disagreement(sample, tests[sample.name], tolerances)
            if lines:
                differ[f"{op}/{sample.name}"] = lines
            else:
                agreed.add(op)
    assert differ == {}
    assert len(agreed) >= 180


@pytest.mark.slow
def test_most_of_onnxs_ops_get_a_verdict_on_onnxruntime(cli):
    ran = cli("run", "*/onnx-*.examples", "-b", "onnxruntime")
    judged = {check["op"] for check in ran.checks.values() if check["verdict"] in ("pass", "mismatch")}
    assert len(judged) >= 170
    assert not any(check["own_fault"] for check in ran.checks.values())


def test_an_empty_name_is_no_op(cli):
    assert cli("run", "").status == 2


@pytest.mark.parametrize(
    ("op", "change", "inputs"),
    [
        ("softmax", "y[np.isneginf(inputs[0].array)] = np.nan", ".minus-inf/"),
        ("conv", "y *= 1 + 0.1 * (inputs[0].array.shape[1] > 1)", "-wider."),
        ("gather_elements", "y *= (inputs[1].array >= 0).all()", ".negative-indices/"),
    ],
)
def test_it_has_inputs_that_the_tests_lack(cli, spoilt, op, change, inputs):
    spoilt(change)
    ran = cli("run", op, *ONNX, "-b", "spoilt", "-d", "float32")
    assert {check["verdict"] for name, check in ran.checks.items() if inputs in name} == {"mismatch"}


def test_a_power_that_overflows_int64_convicts_no_backend(cli):
    ran = cli("run", "pow/onnx-types_float32_int32-longer.past-2e24/int64/onnxruntime", "--no-known-issues")
    assert ran.verdicts == {"not-judged"}, ran.out

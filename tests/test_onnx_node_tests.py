"""The references against the expected outputs of ONNX's own node tests."""

import warnings
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from opdiff.core import dtypes
from opdiff.core.tolerance import Tolerance
from opdiff.graphs.values import as_numpy
from opdiff.judge.assessment import assess
from opdiff.judge.outputs import Context, compare_one
from opdiff.ops.expected import widened
from opdiff.ops.settings import Settings
from opdiff.references import onnx_nodes

TYPES = (*dtypes.NAMES, "uint16", "uint32")


@pytest.fixture(scope="module")
def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [test for test in collect_testcases() if len(test.model.graph.node) == 1]


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def disagreement(test, tolerances):
    (node,) = test.model.graph.node
    inputs, outputs = ([array(value) for value in values] for values in test.data_sets[0])
    if any(value.dtype.name not in TYPES for value in (*inputs, *outputs)):
        raise onnx_nodes.NotCovered("another dtype")
    by_name = dict(zip((value.name for value in test.model.graph.input), inputs))
    operands = [by_name.get(name) for name in node.input]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attributes = {key: value.decode() if isinstance(value, bytes) else value for key, value in attributes.items()}
    types = [getattr(operand, "dtype", np.dtype(bool)).name for operand in operands]
    opset = test.model.opset_import[0].version
    call = onnx_nodes.Call(node.op_type, widened(operands), types, attributes, opset, outputs=len(node.output))
    given = iter(outputs)
    wanted = [next(given) if name else None for name in node.output]

    def tolerance_for(dtype):
        # Many expected values are typed in with four digits, or computed step by step in a half type.
        own = tolerances.find(None, None, dtype)
        steps = dtypes.limits(dtype).eps if dtype in dtypes.HALVES else 0
        return own + Tolerance(test.atol, test.rtol, steps, "the test") if dtypes.is_float(dtype) else own

    context = Context(types[0], tolerance_for, ("onnx",))
    pairs = [(got, exact) for got, exact in zip(wanted, onnx_nodes.evaluate(call)) if got is not None]
    return assess(
        [compare_one(got, as_numpy(exact, got.dtype.name), context) for got, exact in pairs], tolerance_for
    ).lines


def test_the_references_agree_with_onnxs_node_tests(node_tests, project):
    tolerances, agreed, differ, left_out = Settings().tolerances, Counter(), {}, Counter()
    for test in node_tests:
        op = test.model.graph.node[0].op_type
        if op in onnx_nodes.OPS:
            try:
                lines = disagreement(test, tolerances)
            except onnx_nodes.NotCovered as error:
                left_out[str(error)] += 1
                continue
            if lines:
                differ[test.name] = lines
            else:
                agreed[op] += 1
    print(f"{agreed.total()} tests of {len(agreed)} ops agree; left out: {dict(left_out)}")
    assert differ == {}
    assert {op for op in onnx_nodes.OPS if not agreed[op]} == set()

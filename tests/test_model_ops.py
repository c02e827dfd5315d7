"""`opdiff run --from MODEL`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

NET = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(20, 20) for _ in range(2))

        def forward(self, x):
            for layer in self.layers:
                x = layer(x).softmax(-1)
            x = x.clone()
            x[:, :4].exp_()
            return x

    def build():
        return Net().eval(), (torch.randn(3, 20),)
"""


@pytest.fixture
def two_layers(project):
    model = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 20]>
        net (float[batch, 8] x) => (float[batch, 8] y) {
            a = MatMul(x, w0)
            b = Softsign(a)
            c = MatMul(b, w1)
            d = Softsign(c)
            e = Softmax<axis = 0>(d)
            y = Softmax<axis = 1>(e)
        }"""
    )
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    weights = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32) / 3
    model.graph.initializer.extend(numpy_helper.from_array(w, f"w{index}") for index, w in enumerate(weights))
    onnx.save(model, "net.onnx")


def test_each_distinct_op_shape_and_attribute_set_runs_once(cli, two_layers):
    ran = cli("run", "--from", "net.onnx", "--dim", "batch=5")
    assert ran.verdicts == {"pass"}, ran.out
    users = {tuple(check["used_by"]) for check in ran.checks.values()}
    assert users == {("to_a", "to_c"), ("to_b", "to_d"), ("to_e",), ("to_y",)}
    assert all("/model-5x8-" in name for name in ran.checks)


def test_a_fault_that_the_models_own_values_hide_is_found_and_names_the_nodes(cli, spoilt, two_layers):
    spoilt("y[np.abs(inputs[0].array) > 1000] = 0")
    assert cli("run", "softsign/*.examples", "--from", "net.onnx", "-b", "spoilt").status == 0
    ran = cli("run", "softsign", "--from", "net.onnx", "-b", "spoilt")
    assert {tuple(finding["model_nodes"]) for finding in ran.data["findings"]} == {("to_b", "to_d")}
    assert "in the model: to_b, to_d" in ran.out
    command = next(line for line in ran.out.splitlines() if "opdiff explain" in line)
    assert cli(*command.split()[2:], "--no-shrink").status == 1


def test_another_dtype_can_be_tried_before_the_model_is_converted(cli, two_layers):
    ran = cli("run", "--from", "net.onnx", "-d", "float16")
    assert {(check["dtype"], check["verdict"]) for check in ran.checks.values()} == {("float16", "pass")}


def test_a_torch_models_ops_run_as_it_calls_them(cli, project):
    project("net.py", NET)
    ran = cli("run", "--from", "net.py:build")
    assert ran.verdicts == {"pass"}, ran.out
    by_op = {check["op"]: check["used_by"] for check in ran.checks.values()}
    assert by_op["gemm"] == ["layers.0/addmm", "layers.1/addmm"]
    assert any(name.startswith("exp/") and check["elements"] == 12 for name, check in ran.checks.items())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("run", "--from", "missing.onnx"), "cannot read missing.onnx"),
        (("run", "--from", "net.onnx", "--suite", "onnx"), "--suite has no effect beside --from"),
        (("run", "gelu", "--dim", "batch=2"), "--dim has no effect without --from"),
        (("run", "gelu", "--from", "net.onnx"), "unknown op 'gelu'"),
        (("run", "--from", "net.onnx", "--json", "net.onnx"), "net.onnx is an input"),
        (("explain", "softsign/model-1x8-000000.normal/float32/onnxruntime"), "name that with --from"),
    ],
)
def test_bad_usage_names_its_cause(cli, two_layers, words, message):
    ran = cli(*words)
    assert ran.status == 2
    assert message in ran.err


def test_opdiff_model_mentions_a_known_issue_of_one_of_its_ops(cli, project, two_layers):
    entry = "{name: NAME, cause: c, checks: CHECKS, verdict: crash, versions: {onnxruntime: '>1'}}"
    issues = {
        "touches": "softsign/onnx-*/float32/onnxruntime",
        "other-dtype": "softsign/onnx-*/float16/onnxruntime",
        "other-backend": "softsign/onnx-*/float32/openvino",
        "other-op": "selu/onnx-*/float32/onnxruntime",
    }
    entries = [entry.replace("NAME", name).replace("CHECKS", checks) for name, checks in issues.items()]
    project("known-issues.yaml", f"issues: [{', '.join(entries)}]")
    ran = cli("model", "net.onnx")
    assert ran.status == 0
    assert "touches (Softsign)" in ran.out
    assert "other-" not in ran.out


def test_nodes_with_other_small_constants_or_one_tensor_twice_are_checked_apart(cli, project):
    model = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 20]>
        net (float[3, 2] x, float[3, 2] z) => (float[3, 2] a, float[3, 2] b, float[3, 2] c, float[3, 2] d)
        <float[2] twos = {2, 2}, float[2] threes = {3, 3}> {
            a = Pow(x, twos)
            b = Pow(x, threes)
            c = Mul(x, x)
            d = Mul(x, z)
        }"""
    )
    onnx.save(model, "net.onnx")
    assert cli("list", "--checks", "*/*.examples", "--from", "net.onnx").out.count("\n") == 4
    assert ": A=[3, 2]\n" in cli("list", "mul", "--from", "net.onnx").out

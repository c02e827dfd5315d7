"""`opdiff model` on small models with a planted change, on ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from onnx_text import block


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_honest_copy_passes(cli, project, dtype):
    ran = cli("model", block("copy.onnx", dtype), "--reference", block("original.onnx"))
    assert ran.status == 0, ran.out
    assert "6 of 6 nodes" in ran.out


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("change", "node"),
    [({"epsilon": 1e-3}, "norm"), ({"scale": 0.26}, "scale"), ({"row": 0.01}, "mix"), ({"form": "tanh"}, "activation")],
)
def test_a_change_in_the_graph_is_named_first(cli, project, dtype, change, node):
    ran = cli("model", block("copy.onnx", dtype, **change), "--reference", block("original.onnx"))
    assert ran.status == 1
    assert ran.out.startswith(f"MISMATCH  {node} ("), ran.out
    assert len(ran.out.splitlines()) < 20


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ({"z": np.zeros((2, 16), "float32")}, "z"),
        ({"x": np.zeros((2, 15), "float32")}, "15"),
        ({"x": np.zeros((2, 16), "int64")}, "int64"),
    ],
)
def test_inputs_that_do_not_suit_are_refused(cli, project, inputs, named):
    np.savez("inputs.npz", **inputs)
    ran = cli("model", block("model.onnx"), "--inputs", "inputs.npz")
    assert ran.status == 2
    assert named in ran.err.replace("inputs.npz", "")


def test_a_truncated_model_is_refused(cli, project, tmp_path):
    project("cut.onnx", (tmp_path / block("model.onnx")).read_bytes()[:900])
    ran = cli("model", "cut.onnx")
    assert ran.status == 2
    assert "cut.onnx" in ran.err


def test_external_data_must_lie_in_the_folder_of_the_model(cli, project, tmp_path):
    block("model.onnx", save_as_external_data=True, location="weights.bin")
    assert cli("model", "model.onnx").status == 0
    assert cli("model", "model.onnx", "--json", "weights.bin").status == 2
    model = onnx.load("model.onnx", load_external_data=False)
    project("missing/model.onnx", model.SerializeToString())
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../weights.bin" if entry.key == "location" else entry.value
    project("outside/model.onnx", model.SerializeToString())
    for folder in ("missing", "outside"):
        ran = cli("model", f"{folder}/model.onnx")
        assert ran.status == 2
        assert "weights.bin" in ran.err


def test_a_report_never_replaces_the_model(cli, project, tmp_path):
    before = (tmp_path / block("model.onnx")).read_bytes()
    assert cli("model", "model.onnx", "--html", "model.onnx").status == 2
    assert (tmp_path / "model.onnx").read_bytes() == before


def test_a_mask_adds_nothing_to_the_noise_budget(cli, project):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        masked (float[4, 16] x, int64[4, 16] attention_mask) => (float[4, 16] y)
        <float one = {1}, float low = {-3e38}> {
            kept = Cast<to = 1>(attention_mask)
            hidden = Sub(one, kept)
            bias = Mul(hidden, low)
            scores = Add(x, bias)
            y = Softmax(scores)
        }""")
    onnx.save(model, "masked.onnx")
    ran = cli("model", "masked.onnx")
    assert ran.status == 0, ran.out
    assert float(re.search(r"gives about (\S+);", ran.out)[1]) < 1e-5

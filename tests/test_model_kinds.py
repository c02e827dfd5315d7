"""`opdiff model` on each kind of graph and of finding. A wrong runtime is ONNX Runtime with a fault put in."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_text import culprits, normal, save

FAULTY = """
    import onnx
    from dataclasses import replace
    from opdiff.backends.onnxruntime import OnnxRuntime

    def nodes_of(graph):
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                yield from nodes_of(attribute.g)

    class Faulty(OnnxRuntime):
        '''Its Erf is Tanh; it fuses Neg with a hidden Exp, Sqrt with any Sigmoid and Greater with any Tanh;
        it cannot load Sin and Cos.'''
        name = "faulty"

        def build(self, model, options):
            proto = onnx.load_from_string(model.data)
            nodes = [node for graph in (proto.graph, *proto.functions) for node in nodes_of(graph)]
            made_by = {node.output[0]: node.op_type for node in nodes}
            shown = {value.name for value in proto.graph.output}
            for node in nodes:
                before = made_by.get(node.input[0]) if node.input else None
                if (before, node.op_type) == ("Sin", "Cos"):
                    raise RuntimeError("no plan for this pair")
                if (before, node.op_type) == ("Exp", "Neg") and node.input[0] not in shown:
                    node.op_type = "Identity"
                if (before, node.op_type) == ("Tanh", "Greater"):
                    node.op_type = "Less"
                if (before, node.op_type) == ("Sigmoid", "Sqrt"):
                    node.op_type = "Identity"
                node.op_type = "Tanh" if node.op_type == "Erf" else node.op_type
            return super().build(replace(model, data=proto.SerializeToString()), options)
"""


def chain(*ops):
    names = ["x", *(f"n{index}" for index in range(len(ops) - 1)), "y"]
    body = "\n".join(f"{after} = {op}({before})" for op, before, after in zip(ops, names, names[1:]))
    return save(f"chain (float[4, 16] x) => (float[4, 16] y) {{ {body} }}")


@pytest.fixture
def on_faulty(cli, project):
    project("cases/faulty.py", FAULTY)
    return lambda *words: cli("model", *words, "-b", "faulty")


def test_a_wrong_kernel_is_blamed_and_what_follows_it_is_not(on_faulty):
    ran = on_faulty(chain("Relu", "Erf", "Exp", "Softmax"), "--html", "page.html")
    assert ran.status == 1
    assert culprits(ran) == [("n1", "kernel")]
    errors = {one["node"]: one for one in ran.data["model"]["nodes"]}
    assert errors["n1"]["inherited"] == 0
    assert errors["n1"]["kernel"] > 1e-2
    assert errors["n2"]["inherited"] > 1e-2
    assert errors["n2"]["kernel"] < 1e-6
    assert '"inherited"' in Path("page.html").read_text()


def test_a_fault_that_exposure_hides_is_reduced_to_its_pattern(on_faulty):
    ran = on_faulty(chain("Relu", "Sigmoid", "Exp", "Neg", "Softmax", "Abs"))
    assert ran.status == 1
    assert [(one["kind"], one["ops"]) for one in ran.data["culprits"]] == [("fusion", ["Exp", "Neg"])]


def test_a_fusion_that_survives_exposure_is_not_taken_for_a_kernel(on_faulty):
    ran = on_faulty(chain("Relu", "Sigmoid", "Sqrt", "Softmax"))
    assert [(one["kind"], one["ops"]) for one in ran.data["culprits"]] == [("fusion", ["Sigmoid", "Sqrt"])]


def test_a_decision_that_is_wrong_only_in_the_graph_is_not_followed(on_faulty):
    text = "g (float[4, 16] x) => (float[4, 16] y) { t = Tanh(x) c = Greater(t, k) y = Where(c, x, k) }"
    ran = on_faulty(save(text, k=np.float32(0.5)))
    assert [(one["kind"], one["ops"]) for one in ran.data["culprits"]] == [("fusion", ["Tanh", "Greater"])]


def test_an_honest_fusion_that_survives_exposure_raises_no_alarm(cli, project):
    save("""g (float[64, 384] x) => (float[64, 384] y) <int64[1] last = {-1}, float two = {2}, float eps = {1e-12}> {
        s = Sigmoid(x) m = ReduceMean(s, last) c = Sub(s, m) q = Pow(c, two) v = ReduceMean(q, last)
        e = Add(v, eps) r = Sqrt(e) y = Div(c, r) }""")
    ran = cli("model", "model.onnx", "-b", "openvino")
    assert ran.status == 0, ran.out


def test_a_model_that_does_not_load_is_reduced_too(on_faulty):
    ran = on_faulty(chain("Relu", "Sigmoid", "Sin", "Cos", "Softmax"))
    assert ran.status == 1
    assert ran.out.startswith("ERROR")
    assert ran.data["culprits"][0]["ops"] == ["Sin", "Cos"]


def test_the_reproduction_of_a_change_fails_without_opdiff(cli, project):
    save(
        "g (float[4, 16] x) => (float[4, 16] y) { a = Abs(x) b = LeakyRelu<alpha = 0.1>(x) y = Add(a, b) }", "old.onnx"
    )
    save("g (float[4, 16] x) => (float[4, 16] y) { a = Abs(x) b = LeakyRelu<alpha = 0.2>(x) y = Add(a, b) }")
    ran = cli("model", "model.onnx", "--reference", "old.onnx", "--repro", "repro")
    assert "its attribute alpha is 0.2, and the reference has 0.1" in ran.out
    assert [node.op_type for node in onnx.load("repro/model.onnx").graph.node] == ["LeakyRelu"]
    script = subprocess.run([sys.executable, "repro/repro.py"], capture_output=True, text=True)
    assert (script.returncode, script.stderr) == (1, "")


def test_a_copy_that_is_fused_and_renamed_is_paired_by_its_values(cli, project):
    weights = {f"w{index}": normal(16, 16) / (4 + index) for index in range(3)}
    head = "g (float[4, 16] x) => (float[4, 16] y)"
    save(
        head + "{ a = MatMul(x, w0) b = Relu(a) c = MatMul(b, w1) d = Relu(c) y = MatMul(d, w2) }",
        "old.onnx",
        **weights,
    )
    fused = 'com.microsoft.FusedGemm<activation = "Relu">'
    for factor, status, blamed in ((1, 0, []), (1.02, 1, ["q"])):
        renamed = {"u": weights["w0"], "v": weights["w1"] * np.float32(factor), "w": weights["w2"]}
        save(head + f"{{ p = {fused}(x, u) q = {fused}(p, v) y = MatMul(q, w) }}", **renamed)
        ran = cli("model", "model.onnx", "--reference", "old.onnx")
        assert ran.status == status, ran.out
        assert [one["node"] for one in ran.data["culprits"]] == blamed


def test_an_attribute_is_found_below_the_noise_of_folded_float16_weights(cli, project):
    w, gain = normal(16, 16), np.ones(16, "float32")
    text = "g ({0}[4, 16] x) => ({0}[4, 16] y) {{ a = MatMul(x, {1}) y = LayerNormalization<epsilon = {2}>(a, {3}) }}"
    save(text.format("float", "t", 1e-5, "k").replace("{ a", "{ t = Neg(w) k = Abs(g) a"), "old.onnx", w=w, g=gain)
    for epsilon, status in ((1e-5, 0), (1e-3, 1)):
        save(text.format("float16", "u", epsilon, "v"), u=-w.astype("float16"), v=gain.astype("float16"))
        assert cli("model", "model.onnx", "--reference", "old.onnx").status == status


def test_a_copy_without_a_reference_is_still_held_to_the_originals_outputs(cli, project):
    head = "g (float[4, 4] x) => (float[4, 4] y) "
    save(head + "{ y = MatMul(x, w) }", "old.onnx", w=np.eye(4, dtype="float32") / 2)
    for diagonal, status in ((2, 3), (3, 1)):
        save(head + "{ i = com.microsoft.Inverse(v) y = MatMul(x, i) }", v=np.eye(4, dtype="float32") * diagonal)
        assert cli("model", "model.onnx", "--reference", "old.onnx").status == status


NESTED = {
    "If": """g (float[4, 16] x) => (float[4, 16] y) <bool yes = {1}> {
        y = If(yes) <then_branch = a () => (float[4, 16] p) { p = Erf(x) },
                     else_branch = b () => (float[4, 16] q) { q = Neg(x) }> }""",
    "Loop": """g (float[4, 16] x) => (float[4, 16] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[4, 16] s) => (bool d, float[4, 16] t) {
            d = Identity(c) e = Erf(s) t = Add(e, x) }> }""",
    "Scan": """g (float[16] s0, float[4, 16] x) => (float[16] y, float[4, 16] z) {
        y, z = Scan(s0, x) <num_scan_inputs = 1, body = b (float[16] s, float[16] r) => (float[16] t, float[16] e) {
            t = Add(s, r) e = Erf(t) }> }""",
    "Erf": """g (float[4, 16] x) => (float[4, 16] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["": 20]> Twice (a) => (b) { e = Erf(a) b = Add(e, e) }""",
}


@pytest.mark.parametrize("op", NESTED)
def test_subgraphs_and_local_functions_are_judged(cli, on_faulty, op):
    assert cli("model", save(NESTED[op])).status == 0
    ran = on_faulty("model.onnx")
    assert (ran.status, ran.data["culprits"][0]["op"]) == (1, op)


def test_the_fused_ops_of_onnx_runtime_have_references(cli, project):
    save(
        """g (int32[2, 8] ids, int32[2, 8] attention_mask) => (float[2, 8, 16] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gain, bias, attention_mask)
        a = com.microsoft.Attention<num_heads = 2>(e, qkv, qkv_bias, lengths)
        s = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(a, e, gain, bias, bias)
        m = com.microsoft.FusedMatMul<alpha = 0.25, transB = 1>(s, square)
        b = com.microsoft.BiasGelu(m, bias)
        f = com.microsoft.FastGelu(b, bias)
        q = com.microsoft.QuickGelu(f)
        h = com.microsoft.MultiHeadAttention<num_heads = 2>(q, s, e, qkv_bias, attention_mask)
        y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(h, s, gain) }""",
        words=normal(50, 16),
        places=normal(8, 16),
        gain=normal(16) + 3,
        bias=normal(16) / 4,
        qkv=normal(16, 48) / 8,
        qkv_bias=normal(48) / 8,
        square=normal(16, 16),
    )
    ran = cli("model", "model.onnx")
    assert ran.status == 0, ran.out
    assert "9 of 9 nodes" in ran.out


def test_a_node_without_a_reference_is_never_passed(cli, project):
    ran = cli("model", save("g (float[4, 4] x) => (float[4, 4] y) { i = com.microsoft.Inverse(x) y = Relu(i) }"))
    assert ran.status == 3
    assert list(ran.data["model"]["not_judged"]) == ["i"]


def test_an_overflow_is_found_and_a_few_float32_nodes_cure_it(cli, project):
    save("""g (float16[4, 64] x) => (float16[4, 64] y) <int64[1] last = {-1}> {
        c = Constant<value_float = 400.0>() gain = Cast<to = 10>(c) big = Mul(x, gain)
        square = Mul(big, big) mean = ReduceMean(square, last) root = Sqrt(mean)
        unit = Div(big, root) y = Tanh(unit) }""")
    ran = cli("model", "model.onnx", "--save-mixed", "mixed.onnx")
    assert ran.status == 1, ran.out
    assert culprits(ran)[0] == ("square", "overflow")
    assert {"square", "mean", "root"} <= set(ran.data["model"]["keep_float32"]) <= {"big", "square", "mean", "root"}
    assert cli("model", "mixed.onnx", "--reference", "model.onnx").status == 0


def test_honest_float16_products_and_sums_raise_no_alarm(cli, project):
    save(
        """g (float16[64, 256] x) => (float16[64, 256] y) {
        a = Tanh(x) b = MatMul(a, w) c = Sigmoid(b) d = Sub(c, a) e = Transpose(c)
        f = MatMul(e, d) y = MatMul(d, f) }""",
        w=normal(256, 256, dtype="float16") / 16,
    )
    ran = cli("model", "model.onnx")
    assert ran.status == 0, ran.out


def test_quantizers_are_ranked_by_damage_and_saturation_is_reported(cli, project):
    save("""g (float[8, 32] x) => (float[8, 32] y) <float fine = {0.04}, float narrow = {0.005}, int8 zero = {0}> {
        q1 = QuantizeLinear(x, fine, zero) d1 = DequantizeLinear(q1, fine, zero) a = Tanh(d1)
        q2 = QuantizeLinear(a, narrow, zero) d2 = DequantizeLinear(q2, narrow, zero) y = Exp(d2) }""")
    ran = cli("model", "model.onnx")
    assert ran.status == 0, ran.out
    assert [one["node"] for one in ran.data["model"]["damage"]] == ["a", "q1"]
    assert list(ran.data["model"]["saturation"]) == ["q2"]
    assert 0.3 < ran.data["model"]["saturation"]["q2"] < 0.6


def test_a_stored_output_that_differs_is_a_mismatch(cli, project):
    Path("folder/test_data_set_0").mkdir(parents=True)
    Path(chain("Relu")).rename("folder/model.onnx")
    x = normal(4, 16)
    onnx.save_tensor(numpy_helper.from_array(x), "folder/test_data_set_0/input_0.pb")
    for output, status in ((np.maximum(x, 0), 0), (abs(x), 1)):
        onnx.save_tensor(numpy_helper.from_array(output), "folder/test_data_set_0/output_0.pb")
        assert cli("model", "folder", "--json", "folder/result.json").status == status
    assert json.loads(Path("folder/result.json").read_text())["culprits"] == []
    assert cli("model", "folder", "--json", "folder/test_data_set_0/input_0.pb").status == 2

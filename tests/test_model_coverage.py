"""`opdiff model` passes only what it has judged, on inputs that exercise the model."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import FLOATS, HALVES, culprits, normal, save, store

from opdiff.graphs.onnx import file as onnx_file
from opdiff.models.runtime import replay
from opdiff.oracle import trace
from opdiff.oracle.memory import bytes_needed

LOG = FLOATS + "{ a = Log(x) b = MatMul(a, w) y = Tanh(b) }"


def coverage(ran):
    return ran.data["model"]["coverage"]


@pytest.mark.parametrize("op", ["Log", "Sqrt", "Acosh", "Asin"])
def test_generated_inputs_lie_in_the_domain_of_each_op(cli, project, op):
    ran = cli("model", save(LOG.replace("Log", op), w=normal(16, 16) / 4))
    assert ran.status == 0, ran.out
    assert (coverage(ran)["nodes_judged"], coverage(ran)["elements_judged"]) == (3, 64)
    assert len(ran.data["model"]["input_sets"]) == 4


@pytest.mark.parametrize("text", [LOG, FLOATS + "{ y = Relu(x) }"], ids=["all NaN", "all zeros"])
def test_outputs_that_show_nothing_earn_no_pass(cli, project, text):
    np.savez("negative.npz", x=-1 - abs(normal(4, 16)))
    ran = cli("model", save(text, w=normal(16, 16)), "--inputs", "negative.npz")
    assert ran.status == 3, ran.out
    assert "not judged" in ran.out


def test_a_model_whose_nodes_cannot_be_shown_is_not_judged(cli, faulty):
    faulty("y if len(outputs) == 1 else fail(RuntimeError('too many outputs'))")
    ran = cli("model", save(LOG, w=normal(16, 16)), "-b", "faulty")
    assert ran.status == 3, ran.out
    assert coverage(ran)["nodes_skipped"] == 3


def test_a_kernel_that_is_wrong_on_large_values_only_is_found(cli, faulty):
    faulty("np.minimum(y, 50)")
    ran = cli("model", save(FLOATS + "{ y = Abs(x) }"), "-b", "faulty")
    assert culprits(ran) == [("y", "kernel")]
    assert "the runtime's fault" in ran.out.splitlines()[0]


def test_an_infinite_mask_excuses_no_other_element(cli, faulty):
    faulty("y * np.float32(1.002) if (y >= 0).all() else y")
    mask = np.float16([0] * 15 + [-np.inf])
    ran = cli("model", save(HALVES + "{ a = Add(x, m) y = Softmax(a) }", m=mask), "-b", "faulty")
    assert culprits(ran) == [("y", "kernel")]


def test_a_fault_in_one_run_of_twenty_is_found_by_repeating(cli, project, faulty):
    project("tolerances.yaml", "models: {repeat_seconds: 600}")
    faulty("y + (self.__dict__.update(runs=getattr(self, 'runs', 0) + 1) or self.runs % 20 == 0)")
    ran = cli("model", save(FLOATS + "{ y = Tanh(x) }"), "-b", "faulty")
    assert culprits(ran) == [("y", "race")]


def test_every_set_of_an_inputs_file_is_used(cli, faulty):
    from polygraphy.json import save_json

    faulty("np.minimum(y, 50)")
    save_json([{"x": normal(4, 16)}, {"x": normal(4, 16)}, {"x": 100 * normal(4, 16)}], "inputs.json")
    ran = cli("model", save(FLOATS + "{ y = Abs(x) }"), "--inputs", "inputs.json", "-b", "faulty")
    assert ran.status == 1, ran.out
    assert ran.data["model"]["input_sets"][-1] == "inputs.json, iteration 2"


def test_a_node_with_a_choice_excuses_only_the_stored_values_that_the_choice_moves(cli, project):
    x = np.float32([np.nan, 1, 2])
    save("g (float[3] x) => (float[3] y) { r = Relu(x) y = Neg(r) }", "folder/model.onnx")
    assert cli("model", store("folder", [x], [np.float32([0, -1, -2])])).status == 0
    assert cli("model", store("folder", [x], [np.float32([0, -1, 777])], number=1)).status == 1


@pytest.mark.parametrize(("gain", "status"), [(1, 3), (0, 0)])
def test_a_random_node_is_never_blamed_and_counts_only_if_it_moves_an_output(cli, project, gain, status):
    text = FLOATS + "{ n = RandomNormalLike(x) m = Mul(n, gain) y = Add(x, m) }"
    ran = cli("model", save(text, gain=np.float32(gain)))
    assert ran.status == status, ran.out


def test_an_attribute_that_no_reference_reads_leaves_its_node_unjudged(cli, project):
    text = "g (float[1, 1, 4] x) => (float[1, 1, 1, 4] y) { y = LSTM<hidden_size = 4, ATTRIBUTE>(x, w, r) }"
    weights = {"w": normal(1, 16, 4), "r": normal(1, 16, 4, seed=1)}
    ran = cli("model", save(text.replace("ATTRIBUTE", "clip = 0.5"), **weights))
    assert ran.status == 3, ran.out
    assert "the attribute clip" in ran.out
    spelt_out = 'input_forget = 0, activations = ["Sigmoid", "Tanh", "Tanh"]'
    assert cli("model", save(text.replace("ATTRIBUTE", spelt_out), **weights)).status == 0


def test_a_shape_that_is_computed_in_floats_keeps_its_budget(cli, project):
    text = """g (float[512, 64] x, float[16] d) => (float[n, 64] y) {
        e = Exp(d) c = Ceil(e) s = ReduceSum(c) n = Cast<to = 7>(s) a = Slice(x, z, n, z) y = MatMul(a, w) }"""
    ran = cli("model", save(text, w=normal(64, 64), z=[0]))
    assert ran.status == 0, ran.out


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (
            "(float[n, h, w, 3] x) => (float[n, 4, a, b] y) { t = Transpose<perm = [0, 3, 1, 2]>(x) y = Conv(t, k) }",
            (4, 3, 5, 5),
        ),
        ("(float[n, 1, t] x) => (float[n, 4, u] y) { y = Conv<strides = [50]>(x, k) }", (4, 1, 200)),
    ],
    ids=["channels last", "a long window"],
)
def test_dynamic_dimensions_get_lengths_that_the_model_takes(cli, project, text, shape):
    ran = cli("model", save(f"g {text}", k=normal(*shape)))
    assert ran.status == 0, ran.out


@pytest.mark.parametrize(
    ("text", "x", "backend"),
    [
        ("(float[1, 3] x) => (float[1, 3] y) { y = Softmax(x) }", [[1, np.inf, 2]], "openvino"),
        (
            '(float[1, 3] x) => (float[1, 3] y) <float[2] s = {1, 1.25}> { y = Resize<mode = "linear">(x, , s) }',
            [[0, 1, 2]],
            "onnxruntime",
        ),
    ],
    ids=["softmax of infinity", "a scale that changes no length"],
)
def test_what_onnx_leaves_open_is_no_mismatch(cli, project, text, x, backend):
    save(f"g {text}", "folder/model.onnx")
    ran = cli("model", store("folder", [np.float32(x)]), "-b", backend)
    assert ran.status in (0, 3), ran.out


def test_a_tie_that_the_rounding_mode_decides_is_judged(cli, faulty):
    faulty("np.where(y == 15, 14, y)")
    text = 'g (float[20] x) => (float[6] y) { y = Resize<nearest_mode = "round_prefer_ceil">(x, , , sizes) }'
    save(text, "folder/model.onnx", sizes=[6])
    ran = cli("model", store("folder", [np.arange(20, dtype="float32")]), "-b", "faulty")
    assert culprits(ran) == [("y", "kernel")]


def test_external_data_behind_links_is_read(cli, project):
    model = onnx.load(save(FLOATS + "{ y = MatMul(x, w) }", "blobs/model", w=normal(16, 16)), "protobuf")
    onnx.save(model, "blobs/model", "protobuf", save_as_external_data=True, location="data", size_threshold=0)
    os.rename("blobs/data", "blobs/0a1b")
    Path("snapshot").mkdir()
    Path("snapshot/model.onnx").symlink_to("../blobs/model")
    Path("snapshot/data").symlink_to("../blobs/0a1b")
    ran = cli("model", "snapshot/model.onnx")
    assert ran.status == 0, ran.out


def test_the_backend_gets_the_users_own_bytes(tmp_path, project):
    path = Path(save(FLOATS + "{ y = Relu(x) }"))
    path.write_bytes(path.read_bytes() + onnx.ModelProto(producer_name="appended").SerializeToString())
    assert onnx_file.load(path, tmp_path / "scratch").as_given().data.tobytes() == path.read_bytes()


def test_small_windows_and_a_forgetful_trace_change_no_finding(cli, faulty, monkeypatch):
    monkeypatch.setattr(replay, "_WINDOW", 100)
    monkeypatch.setattr(trace, "_MOST_HELD", 100)
    text = FLOATS + "{ a = Sin(x) b = MatMul(a, w) c = Exp(b) d = Sub(c, a) y = Tanh(d) }"
    save(text, "original.onnx", w=normal(16, 16) / 4)
    ran = cli(
        "model", save(text.replace("Sub(c, a)", "Sub(a, c)"), w=normal(16, 16) / 4), "--reference", "original.onnx"
    )
    assert culprits(ran) == [("d", "graph")]
    faulty("y * 1.01 if (y > 0).all() else y")
    assert culprits(cli("model", "original.onnx", "-b", "faulty")) == [("c", "kernel")]


def test_memory_follows_the_tensors_that_are_alive_at_once(project):
    def needed(length):
        steps = " ".join(f"x{index + 1} = Tanh(x{index})" for index in range(length))
        graph = onnx_file.load(Path(save(f"g (float[n] x0) => (float[n] x{length}) {{ {steps} }}"))).graph
        return bytes_needed(graph, {"x0": (10**8,)})

    assert needed(50) == needed(2) > 10**9


def test_a_job_that_cannot_fit_is_refused_with_the_estimate(cli, project):
    text = """g (float[n, 8] x) => (float[n] y) { s = Shape(x) r = Reshape(x, s) t = Transpose(r) p = MatMul(r, t)
        y = ReduceSum<keepdims = 0>(p, last) }"""
    ran = cli("model", save(text, last=[-1]), "--dim", "n=3000000")
    assert ran.status == 2
    assert "needs about 536," in ran.err


def test_an_accepted_finding_is_known_and_no_other_is(cli, faulty):
    faulty("y * 1.01")
    words = ("model", save(FLOATS + "{ y = Tanh(x) }"), "-b", "faulty")
    assert cli(*words, "--json", "run.json").status == 1
    assert cli("accept", "run.json").status == 0
    assert cli("judge", "run.json").status == 0
    assert cli(*words).status == 0
    assert cli(*words, "--no-known-issues").status == 1
    faulty("y * 0")
    assert cli(*words).status == 1


@pytest.mark.parametrize(("limit", "status"), [(50, 0), (0.5, 1)])
def test_an_ops_known_issue_excuses_a_node_on_stress_inputs_only(cli, project, faulty, limit, status):
    faulty(f"np.minimum(y, {limit})")
    issue = {"name": "saturates", "cause": "It saturates.", "checks": "abs/*/float32/faulty", "verdict": "mismatch"}
    issue |= {"symptoms": "value", "gross_share": 1, "versions": {"onnxruntime": ">=1"}}
    project("known-issues.yaml", json.dumps({"issues": [issue]}))
    ran = cli("model", save(FLOATS + "{ y = Abs(x) }"), "-b", "faulty")
    assert ran.status == status, ran.out
    assert "saturates" in ran.out


def test_the_numbers_for_models_come_from_tolerances_yaml(cli, project):
    save(FLOATS + "{ y = MatMul(x, w) }", "folder/model.onnx", w=normal(16, 16))
    store("folder", [normal(4, 16)], [normal(4, 16) @ normal(16, 16) * np.float32(1.0005)])
    assert cli("model", "folder").status == 0
    project("tolerances.yaml", "models: {stored_rtol: 1e-4}")
    assert cli("model", "folder").status == 1
    project("tolerances.yaml", "models: {stored_rtoll: 1e-4}")
    assert "did you mean 'stored_rtol'" in cli("model", "folder").err


def test_a_refusal_of_a_later_set_is_an_error(cli, faulty):
    faulty("y if abs(x).max() < 50 else fail(Unsupported('not supported'))")
    ran = cli("model", save(FLOATS + "{ y = Tanh(x) }"), "-b", "faulty")
    assert ran.status == 1, ran.out
    assert "refused these inputs" in ran.out


def test_an_accepted_finding_hides_no_other_on_a_later_set(cli, faulty):
    words = ("model", save(FLOATS + "{ a = Neg(x) y = Tanh(a) }"), "-b", "faulty")
    faulty("y * 1.01 if abs(y).max() <= 1 else y")
    assert cli(*words, "--json", "run.json").status == 1
    cli("accept", "run.json")
    faulty("y * 1.01 if abs(y).max() <= 1 else np.minimum(y, 50)")
    assert ("a", "kernel") in culprits(cli(*words))


def test_outputs_that_are_all_empty_earn_no_pass(cli, project):
    text = "g (float[4] x) => (int64[1, n] y) { c = Greater(x, k) y = NonZero(c) }"
    assert cli("model", save(text, k=np.float32(1e9))).status == 3

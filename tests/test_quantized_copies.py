"""The second verdict on a quantized model: is it still its original?"""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx_text import FLOATS, change_weight, normal, save

from opdiff.config import tolerances
from opdiff.config.yaml_file import BUNDLED
from opdiff.models.quantized.fidelity import OutputFidelity, Sources

onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = np.random.default_rng(0).standard_normal((8, 3, 12, 12)).astype(np.float32)


class Frames(quantization.CalibrationDataReader):
    def __init__(self, factor):
        self.frames = iter([{"x": factor * IMAGES}])

    def get_next(self):
        return next(self.frames, None)


@pytest.fixture(autouse=True)
def original(project):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 3), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.Conv2d(8, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 10))
    torch.onnx.export(model.eval(), (torch.from_numpy(IMAGES),), "original.onnx", input_names=["x"], dynamo=False)
    np.save("x.npy", IMAGES)


def quantized(factor=1.0, **options):
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static("original.onnx", "int8.onnx", Frames(factor), reduce_range=True, **types, **options)


def judged(cli, *words):
    return cli("model", "int8.onnx", "--reference", "original.onnx", "--inputs", "x.npy", *words)


def test_an_honest_copy_passes_with_its_figures_and_its_damage_adds_up(cli):
    quantized(per_channel=True)
    ran = judged(cli)
    assert ran.status == 0, ran.out
    fidelity, damage = ran.data["model"]["fidelity"], ran.data["model"]["damage"]
    assert 0 < fidelity["error"] < 0.05
    assert fidelity["signal_to_noise_db"] == pytest.approx(-20 * np.log10(fidelity["error"]))
    assert fidelity["cosine"] > 0.998
    assert "top-1 agreement" in ran.out
    assert np.linalg.norm([one["output_error"] for one in damage]) == pytest.approx(fidelity["error"], rel=0.35)
    assert judged(cli, "--max-error", fidelity["error"] / 2).status == 1


@pytest.mark.parametrize(("factor", "field"), [(12.0, "range_used"), (0.2, "saturation")])
def test_a_copy_that_was_calibrated_on_other_sizes_fails(cli, factor, field):
    quantized(factor)
    ran = judged(cli)
    assert ran.status == 1, ran.out
    assert ran.data["culprits"][0]["stage"] == "quantization"
    assert "x_QuantizeLinear" in ran.data["model"][field]
    assert ran.data["model"]["leave_unquantized"][0] == ran.data["model"]["damage"][0]["node"]


def test_the_one_node_whose_grid_is_too_coarse_is_all_that_needs_to_stay_unquantized(cli):
    quantized(
        extra_options={
            "TensorQuantOverrides": {"/4/Conv_output_0": [{"rmin": np.float32(-20), "rmax": np.float32(20)}]}
        }
    )
    ran = judged(cli)
    assert ran.status == 1, ran.out
    assert ran.data["model"]["damage"][0]["node"] == "/4/Conv"
    assert ran.data["model"]["leave_unquantized"] == ["/4/Conv"]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w.swapaxes(2, 3).copy(), "is transposed"),
        (np.zeros_like, "is all zeros"),
        (lambda w: np.rint(w / 2).astype(w.dtype), "times the reference"),
    ],
)
def test_the_node_with_a_wrong_weight_comes_first(cli, form, change, words):
    quantized(quant_format=quantization.QuantFormat[form])
    change_weight("int8.onnx", "2.weight_quantized", change)
    ran = judged(cli)
    assert ran.data["culprits"][0]["node"].startswith("/2/Conv"), ran.out
    assert "2.weight_quantized" in ran.data["culprits"][0]["message"]
    assert words in ran.data["culprits"][0]["message"]


def test_generated_inputs_beyond_the_calibrated_range_judge_nothing(cli):
    quantized(0.2)
    ran = cli("model", "int8.onnx", "--reference", "original.onnx")
    assert ran.status == 3, ran.out
    assert "needs --inputs" in ran.out


def test_an_output_of_labels_is_judged_by_how_many_differ(cli):
    model = onnx.load("original.onnx")
    model.graph.node.append(onnx.helper.make_node("ArgMax", [model.graph.output.pop().name], ["label"], axis=1))
    model.graph.output.append(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.INT64, [8, 1]))
    onnx.save(model, "original.onnx")
    quantized(300.0)
    ran = judged(cli)
    assert ran.status == 1, ran.out
    assert ran.data["model"]["fidelity"]["error"] == 1 - ran.data["model"]["fidelity"]["top1_agreement"] > 0


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("layer", [0, 2, 4])
def test_a_lost_bias_is_found_under_any_limit(cli, form, layer):
    quantized(quant_format=quantization.QuantFormat[form], op_types_to_quantize=["Conv", "Relu"])
    assert judged(cli).status == 0
    change_weight("int8.onnx", f"{layer}.bias_quantized", np.zeros_like)
    ran = judged(cli, "--max-error", 10)
    assert ran.status == 1, ran.out
    assert ran.data["culprits"][0]["node"].startswith(f"/{layer}/")


def test_a_lost_bias_that_is_smaller_than_a_step_is_found(cli):
    text = FLOATS + "{ q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Add(d, b) }"
    grid, bias = {"step": np.float32(0.03), "zero": np.int8(0)}, normal(16) / 200
    save(FLOATS + "{ y = Add(x, b) }", "original.onnx", b=bias)
    np.save("x.npy", normal(4, 16))
    save(text, "int8.onnx", b=bias, **grid)
    assert judged(cli).status == 0
    save(text, "int8.onnx", b=0 * bias, **grid)
    assert "it has lost the reference's bias" in judged(cli).out


def with_one_grid(original, x, **weights):
    """The original, whose result is `a`, and a copy that puts that result on one grid of 255 steps."""
    head = f"g (float{list(x.shape)} x) => (float[n, m] y)"
    save(f"{head} {{ {original} y = Identity(a) }}", "original.onnx", **weights)
    (y,) = onnxruntime.InferenceSession("original.onnx").run(None, {"x": x})
    grid = {"step": np.abs(y).max() / np.float32(127), "zero": np.int8(0)}
    rounding = "q = QuantizeLinear(a, step, zero) y = DequantizeLinear(q, step, zero)"
    save(f"{head} {{ {original} {rounding} }}", "int8.onnx", **weights, **grid)
    np.save("x.npy", x)


@pytest.mark.parametrize("rows", [1, 300])
def test_scores_that_are_lost_beside_boxes_fail(cli, rows):
    head = "s = Sigmoid(x) boxes = Mul(s, k) c = Neg(x) scores = Sigmoid(c) a = Concat<axis = 1>(boxes, scores)"
    with_one_grid(head, normal(rows, 4), k=np.float32(640))
    ran = judged(cli)
    assert ran.status == 1, ran.out
    assert ran.data["model"]["fidelity"]["part"] == "the part of y that scores gives"
    assert ran.data["model"]["fidelity"]["cosine"] == 0


def test_the_rare_classes_of_a_softmax_may_be_rounded_to_zero(cli):
    with_one_grid("s = Add(x, b) a = Softmax(s)", normal(32, 16), b=np.float32([4, 4, 4] + [-6] * 13))
    ran = judged(cli)
    assert ran.status == 0, ran.out


def fidelity_of(got, exact):
    output = OutputFidelity("y", tolerances.load([BUNDLED / "tolerances.yaml"]).limits.models)
    output.add(got, exact, Sources([], np.ones(exact.shape, int)))
    return output.worst(max_error=0.1)[1]


@given(st.sampled_from([(64, 40), (2, 12, 6, 6), (1, 300, 8)]), st.integers(-8, 8), st.integers(0, 1 << 30))
def test_a_spoilt_channel_never_passes_whatever_the_size_of_the_others(shape, exponent, seed):
    rng = np.random.default_rng(seed)
    axis = rng.choice([axis for axis, length in enumerate(shape) if length > 1])
    channel = (*[slice(None)] * axis, rng.integers(shape[axis]))
    exact = rng.standard_normal(shape) * 10.0**exponent
    exact[channel] = rng.standard_normal(exact[channel].shape) + 1
    got = exact * (1 + 0.02 * rng.standard_normal(shape))
    assert fidelity_of(got, exact).error < 0.1
    got[channel] *= rng.choice([0, -1, 3])
    fidelity = fidelity_of(got, exact)
    assert fidelity.error > fidelity.max_error


def test_a_column_that_is_near_zero_in_similar_samples_has_the_size_of_the_others():
    rng = np.random.default_rng(0)
    exact = rng.standard_normal(1000) + 0.01 * rng.standard_normal((16, 1000))
    fidelity = fidelity_of(exact + 0.03 * rng.standard_normal(1000), exact)
    assert fidelity.error < fidelity.max_error


@pytest.mark.parametrize(("scores", "status"), [(2, 1), (1, 3)])
def test_scores_that_one_node_gives_beside_boxes_are_no_pass_on_a_single_sample(cli, scores, status):
    with_one_grid(
        "a = Mul(x, k)", np.ones((1, 4 + scores), "f4"), k=np.float32([100, 150, 180, 220, 0.3, 0.4][: 4 + scores])
    )
    ran = judged(cli)
    assert ran.status == status, ran.out


def test_a_class_of_a_sigmoid_that_is_not_rare_may_not_be_lost():
    exact = np.random.default_rng(0).uniform(0.5, 1, (64, 40)) * np.where(np.arange(40) == 3, 0.02, 1)
    output = OutputFidelity("y", tolerances.load([BUNDLED / "tolerances.yaml"]).limits.models)
    output.add(exact * (exact > 0.1), exact, Sources([SimpleNamespace(case="sigmoid")], np.ones(exact.shape, int)))
    assert output.worst(max_error=0.1)[1].part == "y at 3 of axis 1"


def test_two_rare_classes_may_not_change_places():
    exact = np.random.default_rng(0).uniform(0, 0.002, (400, 16)) + 0.95 * np.eye(16)[np.arange(400) % 14]
    exact[0, 14] = exact[1, 15] = 0.95
    output = OutputFidelity("y", tolerances.load([BUNDLED / "tolerances.yaml"]).limits.models)
    sources = Sources([SimpleNamespace(case="sigmoid")], np.ones(exact.shape, int))
    output.add(exact[:, [*range(14), 15, 14]], exact, sources)
    assert output.worst(max_error=0.1)[1].part == "y at 14 of axis 1"


def test_a_quantized_model_may_end_in_a_threshold(cli):
    head, zero = "g (float[4, 16] x) => (bool[4, 16] y)", {"nought": np.float32(0)}
    save(head + "{ y = Greater(x, nought) }", "original.onnx", **zero)
    rounded = "q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)"
    save(f"{head} {{ {rounded} y = Greater(d, nought) }}", "int8.onnx", step=np.float32(0.03), zero=np.int8(0), **zero)
    np.save("x.npy", normal(4, 16))
    ran = judged(cli)
    assert ran.status == 0, ran.out + ran.err


@pytest.mark.parametrize("factor", [0, -1])
def test_a_channel_of_a_dynamic_copy_is_not_explained_by_its_scale(cli, factor):
    save(FLOATS + "{ y = MatMul(x, w) }", "original.onnx", w=normal(16, 16))
    np.save("x.npy", normal(4, 16))
    quantization.quantize_dynamic("original.onnx", "int8.onnx", per_channel=True, reduce_range=True)
    assert judged(cli).status == 0
    change_weight("int8.onnx", "w_quantized", lambda w: (w * np.where(np.arange(16) == 3, factor, 1)).astype(w.dtype))
    assert "the weight w_quantized is up to" in judged(cli, "--max-error", 10).out


def test_a_class_that_one_sample_in_hundreds_has_may_not_be_lost(cli):
    ports = "g (float[400, 16] x) => (float[400, 16] y)"
    logits = normal(400, 16) / 2 - 6 + 9 * np.eye(16, dtype=np.float32)[np.arange(400) % 15]
    logits[0, 15] = logits[0, 0]
    np.save("x.npy", logits)
    save(f"{ports} {{ y = Sigmoid(x) }}", "original.onnx")
    rounded = "p = Sigmoid(x) q = QuantizeLinear(p, steps, zeros) y = DequantizeLinear(q, steps, zeros)"
    steps, zeros = np.full(16, 1 / 255, np.float32), np.zeros(16, np.uint8)
    save(f"{ports} {{ {rounded} }}", "int8.onnx", steps=steps, zeros=zeros)
    assert judged(cli).status == 0
    save(f"{ports} {{ {rounded} }}", "int8.onnx", steps=np.append(steps[:15], np.float32(2e-4)), zeros=zeros)
    ran = judged(cli)
    assert ran.status == 1, ran.out
    assert "y at 15 of axis 1" in ran.out


def test_one_saturated_sample_is_no_lost_class(cli):
    ports = "g (float[400, 16] x) => (float[400, 16] y)"
    logits = normal(400, 16) / 2 + 6 * np.eye(16, dtype=np.float32)[np.arange(400) % 16]
    logits[0], logits[0, 1] = 14, 20
    np.save("x.npy", logits)
    save(f"{ports} {{ y = Softmax(x) }}", "original.onnx")
    rounded = "q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Softmax(d)"
    save(f"{ports} {{ {rounded} }}", "int8.onnx", step=np.float32(14 / 127), zero=np.int8(0))
    ran = judged(cli)
    assert ran.status == 0, ran.out

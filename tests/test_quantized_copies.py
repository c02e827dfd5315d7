"""The second verdict on a quantized model: is it still its original?"""

import numpy as np
import onnx
import pytest
import torch
from onnx_text import change_weight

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

"""What `opdiff model` costs on torch models. `programs:peers` sets it beside the vendors' own tools."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from measure import OPDIFF, command, header, medians, row
from onnx import numpy_helper
from program_audit import FAULTY_OPS, KERAS_MODEL, TORCH_MODELS, with_a_transposed_kernel

from opdiff.graphs.aten.file import TorchFile, TorchModel
from opdiff.oracle.trace import Trace
from opdiff.worker.model_files import built
from opdiff.worker.torch_calls import ModelCall

_LAYER = "model.resnet.encoder.stages.1.layers.1.layer.0.convolution"
_CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a transposed kernel": lambda weight: weight.swapaxes(2, 3).copy(),
    "a zeroed kernel": np.zeros_like,
}
_NOTICEABLE = 1e-3
"""The absolute difference at which a value of torch.onnx.verification is read as the first wrong one."""


def float64_seconds(name: str) -> dict[str, float]:
    model, inputs = built(str(TORCH_MODELS), name)
    file = TorchFile(TorchModel(model, name, Path("unused")), ModelCall(inputs, {}, ("x",)))
    seconds = medians({"oracle": lambda: Trace(file.graph, file.inputs)}, 3)
    wide, wide_inputs = model.double(), [x.double() if x.is_floating_point() else x for x in inputs]
    return seconds | medians({"torch": torch.no_grad()(lambda: wide(*wide_inputs))}, 3)


def start_up(name: str) -> float:
    """The seconds in which one process imports the libraries and builds the model."""
    code = f"from opdiff.worker.model_files import built; built({str(TORCH_MODELS)!r}, {name!r})"
    return command([OPDIFF[0], "-c", code]).seconds


def main() -> None:
    header(
        "In eager mode", "Seconds", "Beyond loading it twice", "In torch's float64 runs", "In the oracle's", "Peak MB"
    )
    for name in FAULTY_OPS:
        ran = command([*OPDIFF, "model", f"{TORCH_MODELS}:{name}"], watch=True)
        own, runs = ran.seconds - 2 * start_up(name), float64_seconds(name)
        row(name, ran.seconds, own, round(own / runs["torch"]), round(own / runs["oracle"]), round(ran.total_mb))


def first_culprit(*words: object) -> dict[str, Any]:
    command([*OPDIFF, "model", *words, "--json", "run.json"], status=None)
    return next(iter(json.loads(Path("run.json").read_text())["culprits"]), {"node": "", "stage": ""})


def _yes(is_right: bool) -> str:
    return "yes" if is_right else "no"


def _exports() -> None:
    from onnxscript import ir
    from torch.onnx.verification import verify_onnx_program

    for fault, change in _CHANGES.items():
        program = torch.onnx.export(*built(str(TORCH_MODELS), "resnet"), optimize=False, verbose=False)
        weight = program.model.graph.initializers[f"{_LAYER}.weight"]
        weight.const_value = ir.tensor(change(weight.const_value.numpy()), name=weight.name)
        node = next(one for one in weight.consumers() if one.op_type == "Conv")
        program.save("changed.onnx")
        ours = first_culprit("changed.onnx", "--reference", f"{TORCH_MODELS}:resnet")["node"] == node.name
        compared = verify_onnx_program(program, compare_intermediates=True)
        theirs = next((one.name for one in compared if one.max_abs_diff > _NOTICEABLE), "") == node.outputs[0].name
        row(f"ResNet-18's export, {fault}", _yes(ours), "`torch.onnx.verification`", _yes(theirs))


def _quantize(images: np.ndarray) -> None:
    from onnxruntime import quantization

    class Frames(quantization.CalibrationDataReader):
        frames = iter([{"x": image[None]} for image in images])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.frames, None)

    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static("original.onnx", "int8.onnx", Frames(), per_channel=True, reduce_range=True, **types)


def _onnx_quantized() -> None:
    from onnxruntime.quantization import qdq_loss_debug

    model, _ = built(str(TORCH_MODELS), "resnet")
    images = torch.nn.functional.interpolate(torch.randn(8, 3, 14, 14), scale_factor=16, mode="bilinear").numpy()
    axes = {"x": {0: "batch"}}
    torch.onnx.export(
        model, (torch.from_numpy(images[:1]),), "original.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    np.save("x.npy", images[:4])
    words = ("int8.onnx", "--reference", "original.onnx", "--inputs", "x.npy")
    node = [one for one in onnx.load("original.onnx").graph.node if one.op_type == "Conv"][8]
    for fault, change in _CHANGES.items():
        _quantize(images)
        quantized = onnx.load("int8.onnx")
        weight = next(one for one in quantized.graph.initializer if one.name == f"{node.input[1]}_quantized")
        weight.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weight)), weight.name))
        onnx.save(quantized, "int8.onnx")
        ratios = qdq_loss_debug.compute_weight_error(
            qdq_loss_debug.create_weight_matching("original.onnx", "int8.onnx")
        )
        theirs = min(ratios, key=ratios.__getitem__) == node.input[1]
        row(
            f"ResNet-18 in int8, {fault}",
            _yes(first_culprit(*words)["node"] == node.name),
            "`qdq_loss_debug`",
            _yes(theirs),
        )
    for factor, title in ((1, "no fault"), (10, "calibrated on inputs 10 times too large")):
        _quantize(factor * images)
        verdict = "fails" if first_culprit(*words)["stage"] else "passes"
        error = json.loads(Path("run.json").read_text())["model"]["fidelity"]["error"]
        row(f"ResNet-18 in int8, {title}", f"{verdict}, error {error:.2g}", "`qdq_loss_debug`", "no verdict")


def _tflite_quantized() -> None:
    import keras_model
    import tensorflow as tf

    from opdiff.graphs.tflite import file, reading

    model, (image,) = keras_model.mobilenet()
    keras_model.convert(model, "int8", Path("int8.tflite"))
    planted = with_a_transposed_kernel(Path("int8.tflite"), seed=0)
    ours = first_culprit("int8.tflite", "--reference", f"{KERAS_MODEL}:mobilenet")["node"] == planted
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([keras_model.images(1, seed)] for seed in range(16))
    debugging = file.parsed(
        tf.lite.experimental.QuantizationDebugger(converter=converter, debug_dataset=lambda: [[image]]).quant_model
    )
    subgraph = debugging.subgraphs[0]
    names = reading.tensor_names(debugging)
    for operator in subgraph.operators:  # the same fault, in the integer one of the debugger's two copies of that op
        kernel = subgraph.tensors[operator.inputs[-2]] if len(operator.inputs) > 2 else None
        if kernel and reading.dtype_of(kernel) == "int8" and names[operator.outputs[0]].startswith(planted):
            values = debugging.buffers[kernel.buffer].data.reshape(kernel.shape)
            debugging.buffers[kernel.buffer].data = values.swapaxes(1, 2).ravel()
    debugger = tf.lite.experimental.QuantizationDebugger(
        quant_debug_model_content=file.packed(debugging), debug_dataset=lambda: [[image]]
    )
    debugger.run()
    worst = max(debugger.layer_statistics, key=lambda name: debugger.layer_statistics[name]["mean_squared_error"])
    row("MobileNet in int8, a transposed kernel", _yes(ours), "LiteRT's `QuantizationDebugger`", _yes(planted in worst))


def peers() -> None:
    header("Fault", "opdiff names the place", "Peer", "Its figures show the place")
    _exports()
    _onnx_quantized()
    _tflite_quantized()

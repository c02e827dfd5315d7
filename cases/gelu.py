"""GELU in its exact (erf) and tanh forms."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import elementwise
from opdiff.inputs import tensor
from opdiff.references import activations

gelu = Case(
    "gelu",
    activations.gelu,
    [*elementwise(), Variant("12x12x96x96", x=tensor(12, 12, 96, 96)).on(inputs.normal).only(*dtypes.FLOATS).full()],
    inputs.EVERY_FLOAT,
    dtypes.ALL_FLOATS,
    approximate={"erf": "none", "tanh": "tanh"},
)


@gelu.torch
def in_torch(torch: Library, x: Value, approximate: str) -> Value:
    return torch.nn.functional.gelu(x, approximate=approximate)


@gelu.onnx
def in_onnx(op: Library, x: Value, approximate: str) -> Value:
    if op.opset < 20 and approximate == "none":  # before the op existed, exporters wrote this, and TIDL looks for it
        return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, 2**0.5)), 1.0)), 0.5)
    return op.Gelu(x, approximate=approximate)


@gelu.tensorflow
def in_tensorflow(tf: Library, x: Value, approximate: str) -> Value:
    return tf.nn.gelu(x, approximate=approximate == "tanh")


@gelu.tensorrt
def in_tensorrt(network: Library, x: Value, approximate: str) -> Value:
    kinds = network.trt.ActivationType
    return network.add_activation(x, kinds.GELU_TANH if approximate == "tanh" else kinds.GELU_ERF).get_output(0)


@gelu.tensorrt_llm(approximate="tanh")  # its only form
def in_tensorrt_llm(functional: Library, x: Value, approximate: str) -> Value:
    return functional.gelu(x)


@gelu.tensorrt_llm_torch(approximate="tanh")  # it comes only with a gate
def in_tensorrt_llm_torch(torch: Library, x: Value, approximate: str) -> Value:
    row = torch.nn.functional.pad(x.reshape(1, -1), (0, -x.numel() % 8))  # and only on multiples of 16 bytes
    y = torch.ops.trtllm.flashinfer_gelu_tanh_and_mul(torch.cat([row, torch.ones_like(row)], -1))
    return y[0, : x.numel()].reshape(x.shape)


gelu.quantize("erf-3x347", "tanh-3x347")


@gelu.fault
def the_tanh_form(torch: Library, x: Value, approximate: str) -> Value:
    return torch.nn.functional.gelu(x, approximate="tanh")


@gelu.fault
def the_erf_form(torch: Library, x: Value, approximate: str) -> Value:
    return torch.nn.functional.gelu(x)


@gelu.fault
def sigmoid_shortcut(torch: Library, x: Value, approximate: str) -> Value:
    return x * torch.sigmoid(1.702 * x)


@gelu.fault
def sign_dropped(torch: Library, x: Value, approximate: str) -> Value:
    return torch.nn.functional.gelu(x.abs(), approximate=approximate)

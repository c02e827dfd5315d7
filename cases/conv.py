"""Convolution: strided, grouped, depthwise and dilated."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import channels_last, quick_first, with_changed
from opdiff.cases._windows import CLASSES, onnx_padding, tf_padding
from opdiff.inputs import ABSENT, Operand, constant, tensor
from opdiff.references import windows
from opdiff.references.windows import Pads


def variant(
    name: str, x: Operand, w: Operand, stride: int = 1, dilation: int = 1, pads: Pads = "VALID", bias: bool = True
) -> Variant:
    rank = len(x.shape) - 2
    attributes = {
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": pads,
        "group": x.shape[1] // w.shape[1],
    }
    return Variant(name, x=x, w=w, bias=constant(w.shape[0]) if bias else ABSENT, **attributes)


IMAGE = tensor(2, 6, 10, 11)


def dead_channels() -> Variant:
    """Trained networks have channels whose weights and bias have decayed to below float16's normal numbers."""
    faint = inputs.gaussian(1e-5)
    plain = variant("dead-channels", IMAGE, constant(5, 6, 1, 1, fill=faint))
    return (
        plain.changed(operands={**plain.operands, "bias": constant(5, fill=faint)})
        .on(inputs.normal, inputs.large)
        .only("float32", "float16")
    )


conv = Case(
    "conv",
    windows.conv,
    quick_first(
        variant("padded", IMAGE, constant(5, 6, 3, 3), pads=[1, 1, 1, 1]),
        variant("grouped", IMAGE, constant(4, 3, 3, 2), stride=2, pads=[0, 1, 2, 0]),
        variant("depthwise", IMAGE, constant(12, 1, 3, 3), stride=2, pads="SAME_UPPER"),
        variant("dilated", IMAGE, constant(5, 6, 3, 3), dilation=2, pads=[2, 2, 2, 2], bias=False),
        variant("dilated-same", IMAGE, constant(5, 6, 2, 3), dilation=3, pads="SAME_UPPER").only("float32"),
        variant("same-lower", IMAGE, constant(5, 6, 2, 2), pads="SAME_LOWER").only("float32").without("tensorflow"),
        variant("pointwise", tensor(1, 259, 5, 5), constant(17, 259, 1, 1)).only(*dtypes.FLOATS),
        variant("blocked", tensor(1, 32, 9, 9), constant(32, 32, 3, 3), pads=[1, 1, 1, 1]).only("float32"),
        dead_channels(),
        variant("1d", tensor(2, 3, 37), constant(4, 3, 5), stride=3, pads=[2, 1]).only("float32").without("tensorflow"),
    ),
    CLASSES,
    dtypes.ALL_FLOATS,
)
conv.grow("tiles", x=(1, 35, 19, 37), w=(67, 35, 3, 3), bias=(67,))


@conv.torch
def in_torch(
    torch: Library, x: Value, w: Value, bias: Value, strides: list[int], dilations: list[int], pads: Pads, group: int
) -> Value:
    pads = windows.explicit_pads(x.shape[2:], w.shape[2:], strides, dilations, pads)
    padding = pads[: len(strides)]
    if padding != pads[len(strides) :]:
        x, padding = torch.nn.functional.pad(x, windows.last_axis_first(pads)), [0] * len(strides)
    convolve = getattr(torch.nn.functional, f"conv{len(strides)}d")  # quantizers do not know torch.convolution
    return convolve(x, w, bias, strides, padding, dilations, group)


conv.onnx(lambda op, x, w, bias, pads, **rest: op.Conv(x, w, bias, **onnx_padding(pads), **rest))


@conv.tensorflow
def in_tensorflow(
    tf: Library, x: Value, w: Value, bias: Value, strides: list[int], dilations: list[int], pads: Pads, group: int
) -> Value:
    def convolve(x: Value) -> Value:
        kernel = tf.transpose(w, [2, 3, 1, 0])
        if group == x.shape[-1]:
            kernel = tf.reshape(kernel, [*w.shape[2:], group, -1])
            y = tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], tf_padding(pads), dilations=dilations)
        else:
            y = tf.nn.conv2d(x, kernel, strides, tf_padding(pads), dilations=dilations)
        return y if bias is None else tf.nn.bias_add(y, bias)

    return channels_last(tf, convolve, x)


conv.quantize("padded", "depthwise")

conv.faults.update(
    kernel_flipped=with_changed(windows.conv, w=lambda w: w.flip(-1)),
    bias_dropped=with_changed(windows.conv, bias=None),
    last_channel_dropped=lambda torch, x, w, bias, **rest: (
        windows.conv(x.index_fill(1, torch.tensor(-1), 0), w, bias, **rest).value
    ),
)

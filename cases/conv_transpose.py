"""Transposed convolution."""

from opdiff import Case, Library, Value, Variant, dtypes
from opdiff.cases._shared import channels_last, quick_first, with_changed
from opdiff.cases._windows import CLASSES, is_symmetric, onnx_padding
from opdiff.inputs import constant, tensor
from opdiff.references import windows
from opdiff.references.windows import Pads


def variant(name: str, pads: Pads, stride: int = 2, dilation: int = 1, group: int = 1, extra: int = 0) -> Variant:
    attributes = {
        "strides": [stride] * 2,
        "dilations": [dilation] * 2,
        "pads": pads,
        "group": group,
        "output_padding": [extra] * 2,
    }
    return Variant(name, x=tensor(2, 6, 5, 7), w=constant(6, 4 // group, 3, 3), bias=constant(4), **attributes)


conv_transpose = Case(
    "conv_transpose",
    windows.conv_transpose,
    quick_first(
        variant("upsample", [0, 0, 0, 0]),
        variant("output-padding", [1, 1, 1, 1], extra=1).only(*dtypes.FLOATS).without("tensorflow"),
        variant("grouped-dilated", [1, 2, 1, 2], stride=3, dilation=2, group=2).only("float32").without("tensorflow"),
        variant("asymmetric", [0, 2, 1, 0]).only("float32").without("tensorflow"),
        variant("same", "SAME_UPPER").only("float32"),
        variant("same-lower", "SAME_LOWER").only("float32").without("tensorflow"),
    ),
    CLASSES,
    dtypes.ALL_FLOATS,
)
conv_transpose.grow("tiles", x=(1, 35, 11, 19), w=(35, 19, 3, 3), bias=(19,))


@conv_transpose.torch(pads=is_symmetric)
def in_torch(
    torch: Library,
    x: Value,
    w: Value,
    bias: Value,
    strides: Value,
    dilations: Value,
    pads: Value,
    group: int,
    output_padding: Value,
) -> Value:
    return torch.nn.functional.conv_transpose2d(x, w, bias, strides, pads[:2], output_padding, group, dilations)


conv_transpose.onnx(lambda op, x, w, bias, pads, **rest: op.ConvTranspose(x, w, bias, **onnx_padding(pads), **rest))


@conv_transpose.tensorflow
def in_tensorflow(tf: Library, x: Value, w: Value, bias: Value, strides: list[int], pads: Pads, **_: object) -> Value:
    same = pads == "SAME_UPPER"
    sizes = [n * s if same else (n - 1) * s + k for n, s, k in zip(x.shape[2:], strides, w.shape[2:])]
    kernel, shape = tf.transpose(w, [2, 3, 1, 0]), [x.shape[0], *sizes, w.shape[1]]
    return channels_last(
        tf, lambda x: tf.nn.conv2d_transpose(x, kernel, shape, strides, "SAME" if same else "VALID") + bias, x
    )


conv_transpose.quantize()

conv_transpose.faults.update(
    kernel_flipped=with_changed(windows.conv_transpose, w=lambda w: w.flip(2, 3)),
    bias_dropped=with_changed(windows.conv_transpose, bias=None),
)

"""The largest value in each window."""

import math

from opdiff import Case, Library, Value, dtypes, inputs
from opdiff.cases._shared import channels_last, quick_first, with_changed
from opdiff.cases._windows import is_symmetric, onnx_padding, pooling, tf_padding
from opdiff.inputs import InputClass
from opdiff.references import windows

max_pool = Case(
    "max_pool",
    windows.max_pool,
    [
        pooling("same", "SAME_UPPER").only("float32", "int8", "uint8"),
        *quick_first(
            pooling("padded", [1, 1, 1, 1]),
            pooling("same-lower", "SAME_LOWER", kernel=2, stride=1).only("float32").without("tensorflow"),
            pooling("dilated", [1, 1, 1, 1], dilation=2).only("float32", "float16").without("tensorflow"),
            pooling("dilated-same", "SAME_UPPER", stride=1, dilation=2).only("float32").without("tensorflow"),
            pooling("ceil", [0, 0, 0, 0], ceil_mode=True).only("float32").without("tensorflow"),
            pooling("ceil-into-padding", [1, 1, 1, 1], kernel=2, ceil_mode=True).only("float32").without("tensorflow"),
        ),
    ],
    (
        inputs.normal,
        inputs.negative,
        inputs.huge,
        *inputs.SPECIAL,
        InputClass("only-minus-inf", inputs.given(-math.inf)),
        inputs.full_range,
    ),
    dtypes.ALL_FLOATS,
)
max_pool.grow("tiles", x=(1, 19, 35, 67))


@max_pool.torch(pads=is_symmetric)
def in_torch(
    torch: Library, x: Value, kernel: Value, strides: Value, dilations: Value, pads: Value, ceil_mode: bool
) -> Value:
    return torch.nn.functional.max_pool2d(x, kernel, strides, pads[:2], dilations, ceil_mode)


max_pool.onnx(lambda op, x, kernel, pads, **rest: op.MaxPool(x, kernel_shape=kernel, **onnx_padding(pads), **rest))


@max_pool.tensorflow
def in_tensorflow(tf: Library, x: Value, kernel: Value, strides: Value, pads: Value, **_: object) -> Value:
    return channels_last(tf, lambda x: tf.nn.max_pool2d(x, kernel, strides, tf_padding(pads)), x)


max_pool.quantize()

max_pool.faults.update(
    starts_from_zero=lambda torch, x, **window: windows.max_pool(x, **window).value.clamp(min=0),
    ceil_mode_ignored=with_changed(windows.max_pool, ceil_mode=False),
    dilation_ignored=with_changed(windows.max_pool, dilations=[1, 1]),
)

"""The mean of each window."""

from opdiff import Case, Library, Value, dtypes, inputs
from opdiff.cases._shared import channels_last, overflowing, quick_first, with_changed
from opdiff.cases._windows import CLASSES, has_tf_name, is_symmetric, onnx_padding, pooling, tf_padding
from opdiff.references import windows

average_pool = Case(
    "average_pool",
    windows.average_pool,
    quick_first(
        pooling("valid", "VALID", count_include_pad=False),
        pooling("same", "SAME_UPPER", count_include_pad=False).only("float32"),
        pooling("padding-counted", [1, 1, 1, 1], count_include_pad=True).only(*dtypes.FLOATS),
        pooling("padding-not-counted", [1, 1, 1, 1], count_include_pad=False).only("float32"),
        pooling("asymmetric", [0, 2, 1, 0], count_include_pad=True).only("float32"),
        pooling("ceil", [1, 1, 1, 1], ceil_mode=True, count_include_pad=True).only("float32"),
        pooling("ceil-into-padding", [1, 1, 1, 1], kernel=2, ceil_mode=True, count_include_pad=False).only("float32"),
        pooling("dilated", [1, 1, 1, 1], dilation=2, count_include_pad=False).only("float32"),
        pooling("dilated-same", "SAME_UPPER", stride=1, dilation=2, count_include_pad=False)
        .only("float32")
        .without("tensorflow"),
        pooling("whole", "VALID", kernel=10, stride=1, count_include_pad=False).only(*dtypes.FLOATS),
    ),
    (*CLASSES, inputs.large),
    dtypes.ALL_FLOATS,
)
average_pool.grow("tiles", x=(1, 19, 35, 67))


@average_pool.torch(pads=lambda pads: pads == "VALID" or is_symmetric(pads), dilations=[[1, 1]])
def in_torch(
    torch: Library, x: Value, kernel: Value, strides: Value, pads: Value, dilations: Value, **modes: bool
) -> Value:
    return torch.nn.functional.avg_pool2d(x, kernel, strides, 0 if pads == "VALID" else pads[:2], **modes)


average_pool.onnx(
    lambda op, x, kernel, pads, **rest: op.AveragePool(x, kernel_shape=kernel, **onnx_padding(pads), **rest)
)


@average_pool.tensorflow(pads=has_tf_name)
def in_tensorflow(tf: Library, x: Value, kernel: Value, strides: Value, pads: Value, **_: object) -> Value:
    return channels_last(tf, lambda x: tf.nn.avg_pool2d(x, kernel, strides, tf_padding(pads)), x)


average_pool.quantize()

average_pool.faults.update(
    the_other_divisor=with_changed(windows.average_pool, count_include_pad=lambda counts: not counts),
    sum_overflows_the_dtype=lambda torch, x, dtype, **window: overflowing(
        torch, windows.average_pool(x, **window).value, 9, dtype
    ),
)

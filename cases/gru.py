"""A gated recurrent unit layer: every step's hidden state, then the last."""

from opdiff import Case, Library, Value, dtypes
from opdiff.cases._recurrent import CLASSES, HIDDEN, by_direction, layer, torch_weights, unrolled
from opdiff.cases._shared import ONLY_ONNX, in_float32, quick_first, with_changed
from opdiff.references import recurrent

gru = Case(
    "gru",
    recurrent.gru,
    quick_first(
        layer("forward", 3, "h", linear_before_reset=True),
        layer("reset-first", 3, "h", linear_before_reset=False).only("float32").without(*ONLY_ONNX),
        layer("bidirectional", 3, "h", "bidirectional", linear_before_reset=True).only("float32").without("tensorflow"),
        layer("ragged", 3, "h", "reverse", ragged=True, linear_before_reset=True).only("float32").without(*ONLY_ONNX),
    ),
    CLASSES,
    dtypes.ALL_FLOATS,
)
gru.grow("tiles", x=(3, 131, 7), h=(1, 131, 9))


@gru.torch
def in_torch(torch: Library, x: Value, w: Value, r: Value, bias: Value, lengths: None, h: Value, **_: object) -> Value:
    steps, h = torch.gru(
        x, h, torch_weights(torch, w, r, bias, order=(1, 0, 2)), True, 1, 0.0, False, len(w) == 2, False
    )
    return by_direction(steps), h


gru.onnx(lambda op, *tensors, **attributes: op.GRU(*tensors, **attributes, hidden_size=HIDDEN, outputs=2))


@gru.tensorflow
def in_tensorflow(
    tf: Library, x: Value, w: Value, r: Value, bias: Value, lengths: None, h: Value, **_: object
) -> Value:
    def steps(x: Value, w: Value, r: Value, bias: Value, start: Value) -> Value:
        input_bias, state_bias = tf.split(bias[0], 2)

        def cell(x: Value, h: Value) -> Value:
            xz, xr, xn = tf.split(tf.matmul(x, w[0], transpose_b=True) + input_bias, 3, -1)
            hz, hr, hn = tf.split(tf.matmul(h, r[0], transpose_b=True) + state_bias, 3, -1)
            update = tf.sigmoid(xz + hz)
            return [(1 - update) * tf.tanh(xn + tf.sigmoid(xr + hr) * hn) + update * h]

        return unrolled(tf, cell, x, start)

    return in_float32(tf, steps, x, w, r, bias, h)


gru.faults.update(
    reset_always_first=with_changed(recurrent.gru, linear_before_reset=False),
    initial_state_ignored=with_changed(recurrent.gru, h=lambda h: 0 * h),
)

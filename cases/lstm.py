"""A long short-term memory layer: every step's hidden state, then the last hidden and cell states."""

from opdiff import Case, Library, Value, dtypes
from opdiff.cases._recurrent import CLASSES, HIDDEN, by_direction, layer, torch_weights, unrolled
from opdiff.cases._shared import ONLY_ONNX, in_float32, quick_first, with_changed
from opdiff.references import recurrent

lstm = Case(
    "lstm",
    recurrent.lstm,
    quick_first(
        layer("forward", 4, "hc"),
        layer("bidirectional", 4, "hc", "bidirectional").only("float32").without("tensorflow"),
        layer("reverse", 4, "hc", "reverse").only("float32").without(*ONLY_ONNX),
        layer("ragged", 4, "hc", "bidirectional", ragged=True).only("float32").without(*ONLY_ONNX),
    ),
    CLASSES,
    dtypes.ALL_FLOATS,
)
lstm.grow("tiles", x=(3, 131, 7), h=(1, 131, 9), c=(1, 131, 9))


@lstm.torch
def in_torch(
    torch: Library, x: Value, w: Value, r: Value, bias: Value, lengths: None, h: Value, c: Value, direction: str
) -> Value:
    weights = torch_weights(torch, w, r, bias, order=(0, 2, 3, 1))
    steps, h, c = torch.lstm(x, (h, c), weights, True, 1, 0.0, False, len(w) == 2, False)
    return by_direction(steps), h, c


lstm.onnx(lambda op, *tensors, direction: op.LSTM(*tensors, direction=direction, hidden_size=HIDDEN, outputs=3))


@lstm.tensorflow
def in_tensorflow(
    tf: Library, x: Value, w: Value, r: Value, bias: Value, lengths: None, h: Value, c: Value, direction: str
) -> Value:
    def steps(x: Value, w: Value, r: Value, bias: Value, *start: Value) -> Value:
        def cell(x: Value, h: Value, c: Value) -> Value:
            sums = (
                tf.matmul(x, w[0], transpose_b=True)
                + tf.matmul(h, r[0], transpose_b=True)
                + tf.add_n(tf.split(bias[0], 2))
            )
            i, o, f, g = tf.split(sums, 4, -1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            return tf.sigmoid(o) * tf.tanh(c), c

        return unrolled(tf, cell, x, *start)

    return in_float32(tf, steps, x, w, r, bias, h, c)


IS_OF_THE_INPUT = [True] * 4 * HIDDEN + [False] * 4 * HIDDEN
"""The bias of the input comes first, and then that of the state."""


def next_gate(weights: Value) -> Value:
    return weights.roll(HIDDEN, 1)


lstm.faults.update(
    gates_in_another_order=with_changed(recurrent.lstm, w=next_gate, r=next_gate),
    second_bias_dropped=with_changed(recurrent.lstm, bias=lambda bias: bias * bias.new_tensor(IS_OF_THE_INPUT)),
    initial_cell_ignored=with_changed(recurrent.lstm, c=lambda c: 0 * c),
)

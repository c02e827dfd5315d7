"""What LSTM and GRU share. The weights are in ONNX's layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opdiff import Library, Value, Variant, inputs
from opdiff.inputs import ABSENT, InputClass, constant, tensor

HIDDEN = 9
CLASSES = (inputs.normal, inputs.tiny, InputClass("saturating", inputs.gaussian(30)).first_only(), inputs.nan)


def layer(
    name: str, gates: int, states: str, direction: str = "forward", ragged: bool = False, **more: bool
) -> Variant:
    """Each letter of `states` names an initial state: h is the hidden one, and c the cell."""
    sides = 2 if direction == "bidirectional" else 1
    small = inputs.gaussian(0.25)
    return Variant(
        name,
        x=tensor(5, 3, 7),
        w=constant(sides, gates * HIDDEN, 7, fill=small),
        r=constant(sides, gates * HIDDEN, HIDDEN, fill=small),
        bias=constant(sides, 2 * gates * HIDDEN, fill=small),
        lengths=tensor(3, fill=inputs.given([5, 1, 3]), dtype="int32") if ragged else ABSENT,
        **{state: tensor(sides, 3, HIDDEN, fill=inputs.uniform(-1, 1)) for state in states},
        direction=direction,
        **more,
    )


def torch_weights(torch: Library, w: Value, r: Value, bias: Value, order: Sequence[int]) -> list[Value]:
    """Each direction's four tensors, with the gates in torch's order."""
    return [
        torch.cat([part.chunk(len(order))[gate] for gate in order])
        for side in range(len(w))
        for part in (w[side], r[side], *bias[side].chunk(2))
    ]


def by_direction(steps: Value) -> Value:
    """torch's [time, batch, direction * hidden] as ONNX's [time, direction, batch, hidden]."""
    return steps.unflatten(-1, (-1, HIDDEN)).transpose(1, 2)


def unrolled(tf: Library, cell: Callable[..., Sequence[Value]], x: Value, *start: Value) -> list[Value]:
    """A forward layer, step by step, as Keras runs one with unroll=True."""
    state, steps = [part[0] for part in start], []
    for step in tf.unstack(x):
        state = list(cell(step, *state))
        steps.append(state[0])
    return [tf.stack(steps)[:, None], *(part[None] for part in state)]

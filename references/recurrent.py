"""LSTM and GRU on [time, batch, features], with ONNX's weights: [direction, gates * hidden, ...]."""

from __future__ import annotations

from collections.abc import Callable

from opdiff import Exact

from ._base import Tensor, finite, torch
from .linear import products_error

State = tuple[Tensor, ...]
Cell = Callable[[int, Tensor, State], State]
"""From the direction's index, one step's input and the state, to the next state; the hidden state comes first."""


def _unrolled(
    cell: Cell, x: Tensor, w: Tensor, r: Tensor, start: State, lengths: Tensor | None, direction: str
) -> tuple[Exact, ...]:
    """Every step's hidden state as [time, direction, batch, hidden], then each final state."""
    steps = x.new_zeros(len(x), len(w), x.shape[1], r.shape[-1])
    finals = []
    for side in range(len(w)):
        state = tuple(part[side] for part in start)
        runs_backwards = direction == "reverse" or side > 0
        for time in reversed(range(len(x))) if runs_backwards else range(len(x)):
            live = torch.tensor(True) if lengths is None else (time < lengths)[:, None]
            state = tuple(torch.where(live, new, old) for new, old in zip(cell(side, x[time], state), state))
            steps[time, side] = torch.where(live, state[0], 0.0)
        finals.append(state)
    # A gate's error is an ulp of 1 plus its sum's. Gates shrink what they pass on, so it does not grow with the steps.
    sums = (finite(x)[:, None] @ finite(w).mT).amax((0, 3))[..., None] + finite(r).sum(-1).amax()
    states = [torch.stack(parts) for parts in zip(*finals)]
    size = 1 + torch.stack([finite(state) for state in (*states, *start)]).amax(0)
    return tuple(Exact(y, size * (1 + sums / 8 + products_error(sums)), stored=1.5 * size) for y in (steps, *states))


def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    h: Tensor,
    c: Tensor,
    direction: str,
    peepholes: Tensor | None = None,
) -> tuple[Exact, ...]:
    """The gates are in the order input, output, forget, cell."""

    def cell(side: int, x: Tensor, state: State) -> State:
        h, c = state
        i, o, f, g = (x @ w[side].T + h @ r[side].T + sum(bias[side].chunk(2))).chunk(4, -1)
        if peepholes is None:
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            return o.sigmoid() * c.tanh(), c
        into_i, into_o, into_f = peepholes[side].chunk(3)
        c = (f + into_f * c).sigmoid() * c + (i + into_i * c).sigmoid() * g.tanh()
        return (o + into_o * c).sigmoid() * c.tanh(), c

    return _unrolled(cell, x, w, r, (h, c), lengths, direction)


def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    h: Tensor,
    direction: str,
    linear_before_reset: bool,
) -> tuple[Exact, ...]:
    """The gates are in the order update, reset, candidate."""

    def cell(side: int, x: Tensor, state: State) -> State:
        (h,) = state
        input_bias, state_bias = bias[side].chunk(2)
        xz, xr, xn = (x @ w[side].T + input_bias).chunk(3, -1)
        hz, hr, hn = (h @ r[side].T + state_bias).chunk(3, -1)
        update, reset = (xz + hz).sigmoid(), (xr + hr).sigmoid()
        recalled = reset * hn if linear_before_reset else (reset * h) @ r[side].chunk(3)[2].T + state_bias.chunk(3)[2]
        return ((1 - update) * (xn + recalled).tanh() + update * h,)

    return _unrolled(cell, x, w, r, (h,), lengths, direction)

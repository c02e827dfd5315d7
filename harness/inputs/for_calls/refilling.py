"""Other values for the floats of a user's examples."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
from torch import Tensor

from ... import inputs
from ...core import dtypes, tensor
from ...graphs.aten.arrays import as_torch
from ...worker.torch_tensors import dtype_name
from .. import Draw, InputClass, Operand
from ..roles import hides_scores
from .axes import counts_up
from .sample import Arguments, as_id

EXAMPLES = "examples"
"""The user's own values, as an input class."""

_MOST_OTHER_OPERANDS = 3


def _with_a_zero_row(draw: Draw) -> tensor.Array:
    values = draw.normal()
    values[(0,) * (values.ndim - 1)] = 0.0
    return values


LOUD = InputClass("loud", inputs.gaussian(6.0))  # products past where exp overflows
OFFSET = inputs.offset.first_only()
SMOOTH = (inputs.normal, inputs.tiny, LOUD, OFFSET, inputs.wide.first_only(), inputs.negative.first_only())
"""The classes on which a gradient has one right value: they have no zeros or ties at which a function has a kink."""
_ROUGH = (
    inputs.large.first_only(),
    replace(inputs.huge, dtypes=("float16",)).first_only(),  # only there does a kernel compute in a wider range
    inputs.cancelling.first_only(),
    inputs.late_peak,
    inputs.zeros,
    inputs.ties,
    InputClass("zero-row", _with_a_zero_row).first_only(),
)
_SPECIAL = (*inputs.SPECIAL, inputs.subnormal.first_only())
SPECIAL_CLASSES = tuple(input_class.name for input_class in _SPECIAL)


def is_plain_data(values: Tensor) -> bool:
    """False for integers, single numbers, positions and additive masks, whose values mean something."""
    if dtype_name(values) not in dtypes.ALL_FLOATS or values.numel() < 2 or counts_up(values):
        return False
    return bool(values.isfinite().all()) and not hides_scores(values)


def _sign_of(values: Tensor) -> int:
    """1 or -1 if all the values have that sign, as variances and decays do, and otherwise 0."""
    if (values >= 0).all():
        return 1
    return -1 if (values < 0).all() else 0


def _root_mean_square(values: Tensor) -> float:
    return float(values.double().square().mean().sqrt()) or 1.0


class Refiller:
    def __init__(self, examples: Arguments, keeps: Collection[str], seed: int) -> None:
        self.seed = seed
        tensors = examples.tensors
        self.refilled = [name for name, values in tensors.items() if name not in keeps and is_plain_data(values)]
        self.signs = {name: _sign_of(tensors[name]) if tensors[name].any() else 0 for name in self.refilled}
        self.weights = examples.weights
        earlier = takewhile(lambda name: name not in self.refilled, tensors)
        self._follows_float8_factors = sum(dtype_name(tensors[name]).startswith("float8") for name in earlier) >= 2

    def classes(self, smooth_only: bool, special_values: bool) -> Iterator[InputClass]:
        yield from SMOOTH
        if not smooth_only:
            yield from _ROUGH
            others = [name for name in self.refilled[1:] if name not in self.weights]
            for name in others[:_MOST_OTHER_OPERANDS]:
                for one in (inputs.offset, inputs.large, inputs.negative):
                    yield inputs.normal.but(f"{as_id(name)}-{one.name}", **{name: one.fill})
        if special_values:
            yield from _SPECIAL

    def can_draw(self, arguments: Arguments, input_class: InputClass) -> bool:
        return bool(self.refilled) and dtype_name(arguments.values[self.refilled[0]]) in input_class.dtypes

    def refilled_with(
        self, arguments: Arguments, input_class: InputClass, first_has_one_sign: bool = False
    ) -> Arguments:
        """Each tensor keeps its example's sign, if that has only one.

        The first is the exception. It is the data, which torch.rand may have left positive.
        After the two factors of a float8 product, it is their scale.
        """
        signs = dict(self.signs)
        if self.refilled and not self._follows_float8_factors:
            first = self.refilled[0]
            signs[first] = (signs[first] or 1) if first_has_one_sign else 0

        def rng_for(name: str) -> np.random.Generator:
            key = f"{name}/{input_class.name}/{list(arguments.values[name].shape)}"
            return np.random.default_rng([self.seed, zlib.crc32(key.encode())])

        operands = {name: self._operand(name, arguments.values[name]) for name in self.refilled}
        drawn = {name: as_torch(x) for name, x in inputs.drawn(operands, input_class, rng_for).items()}
        return arguments.changed({name: signs[name] * x.abs() if signs[name] else x for name, x in drawn.items()})

    def _operand(self, name: str, example: Tensor) -> Operand:
        operand = Operand(tuple(example.shape), dtype=dtype_name(example))
        if name in self.weights:  # a module's weights keep their size, or a deep one would overflow
            return replace(operand, fill=inputs.gaussian(_root_mean_square(example) / 2, example.double().numpy()))
        if name != self.refilled[0] and self.signs[name]:  # scales and decays
            return replace(operand, fill=inputs.gaussian(_root_mean_square(example)))
        return operand

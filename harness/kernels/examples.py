"""The samples for a torch reference: the user's examples, with other values and in other shapes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .. import inputs
from ..core.errors import UsageError
from ..core.text import listed
from ..graphs.aten.program import Program
from ..inputs import InputClass
from ..inputs.for_calls import edges
from ..inputs.for_calls.axes import Axis, Size, resized, sizes_in, with_its_integers
from ..inputs.for_calls.refilling import EXAMPLES, OFFSET, SPECIAL_CLASSES, Refiller
from ..inputs.for_calls.resizing import Resizer
from ..inputs.for_calls.sample import NORMAL, Arguments, Role, Sample, Shapes, check_known, in_dtype
from ..inputs.for_calls.segments import is_index, segments_in
from .contract import SIZES, Contract
from .derived import ReferenceFunction

_GIVEN, _SHAPES = "given", "shapes"
_LIGHT_WORK = 4e6
"""A far size with less work than this also gets the input classes that a long sum handles worst."""


def _with_shapes(examples: Arguments, shapes: Shapes) -> Arguments:
    check_known("tensor", shapes, examples.tensors)
    for name, shape in shapes.items():
        if len(shape) != examples.values[name].ndim or min(shape, default=1) < 1:
            raise UsageError(f"{name} has {examples.values[name].ndim} axes, none of length 0; shapes gives {shape}")
    changes: dict[tuple[int, int], list[Axis]] = {}
    for name, shape in shapes.items():
        for index in range(-len(shape), 0):
            changes.setdefault((examples.values[name].shape[index], shape[index]), []).append(Axis(name, index))
    for (before, length), axes in changes.items():
        if before != length:
            is_packed = before in [segments.total for segments in segments_in(examples)]
            size = with_its_integers(Size(tuple(axes), is_packed), examples)
            examples = resized(examples, size, length) or examples
    return examples


class ExampleSamples:
    def __init__(
        self,
        reference: ReferenceFunction,
        examples: Arguments,
        contract: Contract,
        shapes: Sequence[Shapes],
        seed: int,
        smooth_only: bool,
        special_values: bool,
        is_supported: Callable[[Sample], bool],
    ) -> None:
        self.is_supported = is_supported
        self.reference = reference
        self.examples = examples
        self.contract = contract
        self.shapes = shapes
        self.refiller = Refiller(in_dtype(examples, "float32"), contract.keeps, seed)
        self.classes = list(self.refiller.classes(smooth_only, special_values))
        self._longest: dict[str, int] = {}
        """For each size, the greatest length that was tried."""

    @property
    def notes(self) -> list[str]:
        packed = [name for name, x in self.examples.tensors.items() if x.itemsize == 1 and x.dtype is not torch.bool]
        if not packed:
            return [self._about_sizes]
        return [
            f"these kept the examples' values, so give ones that cover their range: {listed(packed, 4)}",
            self._about_sizes,
        ]

    @property
    def _about_sizes(self) -> str:
        if SIZES in self.contract.without:
            return f"no other sizes were tried: without {SIZES}"
        reached = ", ".join(f"{size} = {length}" for size, length in self._longest.items())
        return f"sizes were tried up to {reached}" if reached else "no size of the examples can change"

    @property
    def names(self) -> list[str]:
        every_class = self.refiller.classes(smooth_only=False, special_values=True)
        return [EXAMPLES, *edges.NAMES, *(input_class.name for input_class in every_class)]

    @property
    def tensors(self) -> Collection[str]:
        return self.examples.tensors

    @property
    def arguments(self) -> Collection[str]:
        return self.examples.values

    def asked(self, dtype: str) -> dict[str, str]:
        examples = in_dtype(self.examples, dtype)
        in_shapes = (_with_shapes(examples, shapes) for shapes in self.shapes)
        asked = {_variant(_SHAPES, arguments): f"the call with {arguments}" for arguments in in_shapes}
        return asked if EXAMPLES in self.contract.without else {f"{_GIVEN}.{EXAMPLES}": "your example", **asked}

    def may_change(self, name: str, arguments: Arguments) -> bool:
        value = arguments.values[name]
        if isinstance(value, Tensor) and is_index(value):
            return name not in self.contract.keeps and name in edges.free_integers(arguments, self._indexing(arguments))
        return name not in self.contract.keeps

    def _indexing(self, arguments: Arguments) -> Collection[str]:
        program = self.reference.tried(arguments) if any(map(is_index, arguments.tensors.values())) else None
        return program.indexing_inputs if program else ()

    def _at_other_sizes(self, arguments: Arguments) -> Program | None:
        """A reference that gives an empty output has taken the sizes by accident, as one head that shares two keys."""
        program = self.reference.tried(arguments)
        return program if program and all(output.numel() for output in program.as_written.values()) else None

    def _work(self, arguments: Arguments) -> float | None:
        program = self._at_other_sizes(arguments) if self.contract.accepts(arguments) else None
        return program.work if program else None

    def _refilled(self, variant: str, arguments: Arguments, input_class: InputClass, dtype: str, role: Role) -> Sample:
        """A sample with new values, whose first tensor has both signs if the reference takes them."""
        refilled = self.refiller.refilled_with(arguments, input_class)
        if self.refiller.refilled and input_class.name not in SPECIAL_CLASSES:
            program = self.reference.tried(refilled)
            if program is None or program.gives_nan:
                refilled = self.refiller.refilled_with(arguments, input_class, first_has_one_sign=True)
        return Sample(variant, input_class.name, dtype, refilled, role)

    def _in_every_class(self, variant: str, arguments: Arguments, dtype: str, role: Role) -> Iterator[Sample]:
        normal = self._refilled(variant, arguments, inputs.normal, dtype, Role.BASE if variant == _GIVEN else role)
        yield normal
        yield from edges.at_edges(normal, self.reference.tried(normal.arguments), self.contract.keeps)
        for input_class in self.classes:
            if input_class.name != NORMAL and self.refiller.can_draw(arguments, input_class):
                yield self._refilled(variant, arguments, input_class, dtype, role)

    def in_dtype(self, dtype: str) -> Iterator[Sample]:
        examples = in_dtype(self.examples, dtype)
        given = Sample(_GIVEN, EXAMPLES, dtype, examples)
        yield given
        sizes, fixed = list[Size](), list[Size]()
        if SIZES not in self.contract.without:
            sizes, fixed = sizes_in(examples, lambda arguments: self._at_other_sizes(arguments) is not None)
        self._longest = {str(size): size.length_in(examples) for size in (*sizes, *fixed)} | self._longest
        resizer = Resizer(examples, sizes, self._work, lambda one: self.is_supported(replace(given, arguments=one)))
        yield from self._in_every_class(_GIVEN, resizer.usual, dtype, Role.USUAL)
        for shapes in self.shapes:
            arguments = _with_shapes(examples, shapes)
            if self.reference.tried(arguments) is None:
                raise UsageError(f"the reference does not take the shapes that you gave: {arguments}")
            yield from self._in_every_class(_variant(_SHAPES, arguments), arguments, dtype, Role.USUAL)
        if sizes:
            yield from self._in_other_sizes(resizer, dtype)

    def _in_other_sizes(self, resizer: Resizer, dtype: str) -> Iterator[Sample]:
        grown = resizer.past_a_tile()
        seen = {_variant(SIZES, grown)}
        yield from self._in_every_class(_variant(SIZES, grown), grown, dtype, Role.SIZE)
        for size in resizer.sizes:
            for rung in resizer.ladder(size):
                variant = _variant(SIZES, rung.arguments)
                is_light = rung.is_far and rung.work <= _LIGHT_WORK and bool(self.refiller.refilled)
                classes = (inputs.normal, OFFSET, inputs.late_peak) if is_light else (inputs.normal,)
                if variant not in seen:
                    yield from (self._refilled(variant, rung.arguments, one, dtype, Role.SIZE) for one in classes)
                seen.add(variant)
                self._longest[str(size)] = max(self._longest[str(size)], size.length_in(rung.arguments))
        for arguments in resizer.missed:
            if not self.contract.accepts(arguments):  # so that the report counts it as left out
                yield Sample(_variant(SIZES, arguments), NORMAL, dtype, arguments, Role.SIZE)


def _variant(group: str, arguments: Arguments) -> str:
    """All of a group's shapes count as one variant, so that one which is too noisy to judge fails nothing."""
    tensors = [values for values in arguments.given_tensors.values() if values.ndim]
    shapes = dict.fromkeys("x".join(map(str, values.shape)) for values in tensors)
    return f"{group}.{'-'.join(shapes)}"

"""One variant in one dtype: its constants, its model in each format, and its inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import dtypes
from ..catalog.case import Case, Variant, keywords_for
from ..inputs import ABSENT, Draw, Fill, InputClass, Operand
from ..worker.backend import Spec, Unsupported
from ..worker.wire import Array

Tensors = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Problem:
    case: Case
    variant: Variant
    dtype: str

    @cached_property
    def specs(self) -> list[Spec]:
        """The graph's inputs."""
        return [
            Spec(name, operand.dtype or self.dtype, operand.shape)
            for name, operand in self.variant.operands.items()
            if operand is not ABSENT and not operand.constant
        ]

    @cached_property
    def constants(self) -> Tensors:
        drawn: dict[str, Array] = {}
        for name, operand in self.variant.operands.items():
            if operand.constant and operand.fill:
                drawn[name] = self._draw(name, operand, operand.fill, "constant", drawn)
        return drawn

    def inputs(self, input_class: InputClass, seed: int) -> Tensors:
        drawn: dict[str, Array] = {}
        usual = input_class.fill
        for spec in self.specs:
            operand = self.variant.operands[spec.name]
            fill = input_class.by_operand.get(spec.name) or operand.fill or usual
            if operand.fill is None:
                usual = input_class.rest or input_class.fill
            drawn[spec.name] = self._draw(spec.name, operand, fill, f"{input_class.name}/{seed}", drawn)
        return drawn

    def _draw(self, name: str, operand: Operand, fill: Fill, key: str, earlier: Tensors) -> Array:
        # Seeded by name alone, so that no order of checks, worker count or hash seed can change an input.
        digest = hashlib.sha256(f"{self.case.name}/{self.variant.name}/{self.dtype}/{name}/{key}".encode()).digest()
        dtype = operand.dtype or self.dtype
        draw = Draw(
            np.random.default_rng(int.from_bytes(digest)), operand.shape, dtype, earlier, self.variant.attributes
        )
        values = np.array(dtypes.cast(fill(draw), dtype), order="C")
        if values.shape != operand.shape:
            raise ValueError(f"the fill of {name} gave the shape {values.shape}, not {operand.shape}")
        return values

    def operands(self, inputs: Tensors) -> list[Array | None]:
        """Every positional argument of a builder or a reference."""
        return [inputs.get(name, self.constants.get(name)) for name in self.variant.operands]

    @cached_property
    def onnx(self) -> bytes:
        """Raises `Unsupported` where ONNX does not define the op for this dtype; all else is the builder's fault."""
        from .onnx_graph import TypeNotAllowed

        try:
            return self._build_onnx()
        except TypeNotAllowed as error:
            home = self.variant.dtypes[0]
            if error.dtype != self.dtype or self.dtype == home:
                raise
            Problem(self.case, self.variant, home)._build_onnx()  # a builder that fails here too is simply wrong
            raise Unsupported(str(error)) from None

    def _build_onnx(self) -> bytes:
        from .onnx_graph import Graph

        graph = Graph(self.case.name)
        symbols = {spec.name: graph.input(spec.name, spec.dtype, spec.shape) for spec in self.specs}
        symbols |= {name: graph.constant(array, array.dtype.name, name) for name, array in self.constants.items()}
        builder = self.case.builder("onnx", self.variant)
        assert builder is not None
        operands = [symbols.get(name) for name in self.variant.operands]
        outputs = builder(graph, *operands, **keywords_for(builder, self.variant, self.dtype))
        return bytes(graph.model(outputs).SerializeToString())

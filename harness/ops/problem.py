"""One variant in one dtype: its constants, its model in each format, and its inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..inputs import ABSENT, Draw, Fill, InputClass, Operand
from ..oracle.quantized import Calibration, weight_dtype
from ..worker.backend import Spec, Unsupported, storage_dtype
from .case import Case, Variant, keywords_for

Tensors = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Problem:
    case: Case
    variant: Variant
    dtype: str
    calibration: Calibration | None = None
    """The ranges of a quantized problem's tensors; `expected.problem_of` makes them."""

    @property
    def storage(self) -> str:
        return storage_dtype(self.dtype)

    @cached_property
    def specs(self) -> list[Spec]:
        """The graph's inputs."""
        return [
            Spec(name, operand.dtype or self.storage, operand.shape)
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
            if self.calibration and (limits := self.calibration.operands.get(spec.name)):
                drawn[spec.name] = drawn[spec.name].clip(limits.low, limits.high)
        return drawn

    def _draw(self, name: str, operand: Operand, fill: Fill, key: str, earlier: Tensors) -> Array:
        # Seeded by name alone, so that no order of checks, worker count or hash seed can change an input.
        digest = hashlib.sha256(f"{self.case.name}/{self.variant.name}/{self.storage}/{name}/{key}".encode()).digest()
        dtype = operand.dtype or self.storage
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

    def onnx(self, opset: int | None = None, with_qdq: bool = True) -> bytes:
        """Raises `Unsupported` where ONNX lacks the op in this dtype or opset; all else is the builder's fault."""
        from onnx.checker import ValidationError

        from ..graphs.onnx.building import OPSET, NoSuchOp, TypeNotAllowed

        first_dtype = self.variant.dtypes[0]
        try:
            return self._build_onnx(opset or OPSET, with_qdq)
        except (TypeNotAllowed, NoSuchOp, ValidationError) as error:
            is_older_opset = (opset or OPSET) < OPSET
            refuses_the_dtype = isinstance(error, TypeNotAllowed) and error.dtype == self.dtype
            if not is_older_opset and not (refuses_the_dtype and self.dtype != first_dtype):
                raise
            # A builder that fails in its first dtype too is just wrong.
            Problem(self.case, self.variant, first_dtype)._build_onnx(OPSET, with_qdq=False)
            raise Unsupported(str(error).splitlines()[0]) from None

    def _build_onnx(self, opset: int, with_qdq: bool) -> bytes:
        from ..graphs.onnx.building import OnnxBuilder

        graph = OnnxBuilder(self.case.name, opset)
        symbols = {spec.name: graph.input(spec.name, spec.dtype, spec.shape) for spec in self.specs}
        symbols |= {name: graph.constant(array, array.dtype.name, name) for name, array in self.constants.items()}
        calibration = self.calibration if with_qdq else None
        if calibration:
            for name, limits in calibration.operands.items():
                dtype = weight_dtype(self.dtype) if name in self.constants else self.dtype
                symbols[name] = graph.quantized(symbols[name], limits.scale(dtype), dtype)
        builder = self.case.builder("onnx", self.variant)
        assert builder is not None
        operands = [symbols.get(name) for name in self.variant.operands]
        outputs = builder(graph, *operands, **keywords_for(builder, self.variant, self.storage))
        if calibration:
            each = zip(outputs if isinstance(outputs, (list, tuple)) else [outputs], calibration.outputs)
            outputs = [graph.quantized(output, limits.scale(self.dtype), self.dtype) for output, limits in each]
        return bytes(graph.model(outputs).SerializeToString())

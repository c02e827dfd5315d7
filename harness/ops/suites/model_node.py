"""One node of a model, with the values that it gets there."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ...core import dtypes
from ...core.tensor import Array
from ...graphs.graph import Graph, Node, Shape
from ...graphs.integer_kernels import IntegerKernel
from ...graphs.model_file import ModelFile
from ...graphs.values import is_float
from ...inputs.roles import hides_scores


@dataclass(frozen=True, eq=False)
class ModelNode:
    file: ModelFile
    node: Node
    name: str
    """The name of its variant."""
    values: Mapping[str, Array]
    """What it reads, in the model's own dtypes."""
    weights: Collection[str]
    """The tensors among those that depend on no input."""
    output_shapes: Mapping[str, Shape]
    kernel: IntegerKernel | None = None
    """If the node is the op of one, the values and the shapes are those around the whole kernel."""

    @property
    def graph(self) -> Graph:
        return self.file.graph

    @property
    def refilled(self) -> list[str]:
        """The tensors that get the input classes: floats of one dtype that are no weights, sizes or masks."""
        sizes = {self.node.inputs[place] for place in self.node.shape_operands}
        floats = {name: x for name, x in self.values.items() if is_float(x) and name not in (*self.weights, *sizes)}
        free = [name for name, x in floats.items() if x.size and not hides_scores(dtypes.widen(x))]
        return [name for name in free if floats[name].dtype == floats[free[0]].dtype]

    @property
    def dtype(self) -> str:
        names = [self.values[name].dtype.name for name in (*self.refilled, *self.values)]
        return next((name for name in names if name in dtypes.NAMES), "float32")

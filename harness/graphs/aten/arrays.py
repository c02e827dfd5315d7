"""torch's tensors as the arrays that the oracle and the judge take."""

from __future__ import annotations

from torch import Tensor

from ...core import dtypes, tensor
from ...core.tensor import Array
from ...worker.torch_calls import real_view
from ...worker.torch_tensors import from_torch, to_torch


def as_array(values: Tensor) -> Array:
    """It shares the tensor's memory where it can. Complex numbers become pairs."""
    return dtypes.from_wire(from_torch(real_view(values)))


def as_torch(array: Array) -> Tensor:
    """A copy in the same dtype."""
    copy: Tensor = to_torch(tensor.Tensor.of(array))
    return copy

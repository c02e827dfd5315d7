"""torch's tensors as the arrays that the oracle and the judge take."""

from __future__ import annotations

from torch import Tensor

from ...core import dtypes
from ...core.tensor import Array
from ...worker.torch_calls import real_view
from ...worker.torch_tensors import from_torch


def as_array(values: Tensor) -> Array:
    """It shares the tensor's memory where it can. Complex numbers become pairs."""
    return dtypes.from_wire(from_torch(real_view(values)))

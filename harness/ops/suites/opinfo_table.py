"""Imports PyTorch's table of ops, which would otherwise forbid the user to set the likes of `cudnn.enabled`."""

from __future__ import annotations

import warnings

from ...core.errors import UsageError
from ...worker.torch_devices import with_global_switches

__all__ = ["BinaryUfuncInfo", "OpInfo", "SampleInput", "UnaryUfuncInfo", "op_db"]

try:
    with warnings.catch_warnings(action="ignore"), with_global_switches():
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, SampleInput, UnaryUfuncInfo
except ModuleNotFoundError as error:
    raise UsageError(f"PyTorch's OpInfo needs {error.name}: pip install {error.name}") from None

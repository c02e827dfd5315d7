"""Differential numerics tests for inference backends: is this difference rounding or a bug, and where?"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import inputs
    from .cli.api.checks import check, run
    from .cli.api.closeness import assert_close
    from .cli.api.models import model
    from .core import dtypes
    from .core.exact import Exact, Implied, Leeway
    from .ops.case import Case, Library, Value, Variant
    from .worker.backend import Backend

__version__ = "0.1.0"
__all__ = [
    "Backend",
    "Case",
    "Exact",
    "Implied",
    "Leeway",
    "Library",
    "Value",
    "Variant",
    "assert_close",
    "check",
    "dtypes",
    "inputs",
    "model",
    "run",
]

# Loaded on first use, so that `opdiff --help`, the pytest plugin and the workers import only what they need.
_MODULES = {"dtypes": ".core.dtypes", "inputs": ".inputs"}
_HOMES = {
    "Implied": ".core.exact",
    "assert_close": ".cli.api.closeness",
    "check": ".cli.api.checks",
    "model": ".cli.api.models",
    "run": ".cli.api.checks",
    "Case": ".ops.case",
    "Library": ".ops.case",
    "Value": ".ops.case",
    "Variant": ".ops.case",
    "Exact": ".core.exact",
    "Leeway": ".core.exact",
    "Backend": ".worker.backend",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name], __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Loads a module by name or by path, in the same way in the parent and in a worker."""

from __future__ import annotations

import hashlib
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

FOLDER_PACKAGE = "opdiff_folder_"


def load(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return import_module(source)
    folder = Path(source).parent
    # A package of its own lets the file import its neighbours, and keeps a case named `select` off the stdlib's.
    package = FOLDER_PACKAGE + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]
        sys.path += [str(folder), str(folder.parent)]
    return import_module(f"{package}.{Path(source).stem}")


def source_of(defined: type) -> str:
    """What `load` takes to find the module that defines a class."""
    name = defined.__module__
    return str(sys.modules[name].__file__) if name.startswith(FOLDER_PACKAGE) else name


def describe(error: BaseException) -> str:
    """The exception, with the last line of a case or of a user's file that it passed through."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith((FOLDER_PACKAGE, "opdiff.cases", "opdiff.references")):
            place = f" ({Path(frame.f_code.co_filename).name}:{line})"
    return f"{type(error).__name__}{place}: {str(error).strip() or '(no message)'}"


def is_own_fault(error: BaseException) -> bool:
    """Whether a bundled backend or case raised an exception of a kind by which no runtime reports a failure."""
    innermost, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    is_ours = innermost.f_globals.get("__name__", "").startswith(("opdiff.backends.", "opdiff.cases."))
    return is_ours and isinstance(error, (AssertionError, AttributeError, KeyError, NameError))

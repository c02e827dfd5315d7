"""Starts a worker in a Python that has no opdiff, by sending it the source.

The command gets the arguments `-q -i`, which no shell on the way can mangle, and then one line to run. Nothing is
installed on the other side.
"""

from __future__ import annotations

import base64
import sys
import zlib
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from .modules import FOLDER_PACKAGE

ARGUMENTS = ("-q", "-i")
_FOLDERS = ("backends", "backends.placement", "cases", "core", "inputs", "ops", "references", "worker")
_PACKAGES = ("opdiff", *(f"opdiff.{name}" for name in _FOLDERS))

_PROGRAM = """
import importlib.util, os, sys, tempfile

class Sent:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            return importlib.util.spec_from_loader(name, self, is_package=SOURCES[name][0].endswith("__init__.py"))

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        file, source = SOURCES[module.__name__]
        exec(compile(source, file, "exec"), vars(module))

try:
    if sys.version_info < (3, 10):
        raise SystemExit("a worker needs Python 3.10 or later")
    sys.path[:] = filter(None, sys.path)
    sys.meta_path.insert(0, Sent())
    for key, value in ENVIRONMENT.items():
        os.environ.setdefault(key, value)
    from opdiff.worker import serve
    serve.main(alone=True)
except BaseException as error:
    print(type(error).__name__ + ":", error, file=sys.stderr, flush=True)
os._exit(1)
"""


def _loaded_files() -> dict[str, Path]:
    """The file of each imported module that has one. A blocked import is a None in `sys.modules`."""
    files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
    return {name: Path(file) for name, file in files.items() if file}


def _sources() -> dict[str, tuple[str, str]]:
    """The file name and the text of each module that a worker may need."""
    files = {
        package if path.stem == "__init__" else f"{package}.{path.stem}": path
        for package in _PACKAGES
        for path in Path(import_module(package).__path__[0]).glob("*.py")
    }
    # The user's cases and backends, and the neighbours that they have imported.
    loaded = _loaded_files()
    folders = {path.parent for name, path in loaded.items() if name.startswith(FOLDER_PACKAGE)}
    files |= {name: path for name, path in loaded.items() if path.parent in folders and path.suffix == ".py"}
    # A long-lived process may have loaded a case whose file is gone by now.
    return {name: (path.name, path.read_text("utf-8-sig")) for name, path in files.items() if path.exists()}


def first_line(environment: Mapping[str, str]) -> bytes:
    program = f"SOURCES = {_sources()!a}\nENVIRONMENT = {dict(environment)!a}\n{_PROGRAM}"
    packed = base64.b64encode(zlib.compress(program.encode())).decode()
    return f"import base64, zlib; exec(zlib.decompress(base64.b64decode({packed!r})), {{}})\n".encode()

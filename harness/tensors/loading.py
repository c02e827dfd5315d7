"""Opens a file of tensors by its suffix."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

from .. import dtypes
from ..errors import UsageError
from . import formats
from .formats import MAX_BYTES, Named

_READERS: dict[str, Callable[[IO[bytes]], Named]] = {
    ".npz": formats.npz,
    ".safetensors": formats.safetensors,
    ".pb": formats.onnx_tensor,
    ".pt": formats.torch_file,
    ".pth": formats.torch_file,
}
SUFFIXES = (".npy", *_READERS, ".json")


@dataclass(frozen=True)
class RawLayout:
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


def is_raw(name: str) -> bool:
    return split_name(name)[0].suffix.lower() not in SUFFIXES


def split_name(name: str) -> tuple[Path, str]:
    """`outputs.json:trt` picks one runner of a Polygraphy file."""
    stem, found, runner = name.partition(".json:")
    return (Path(stem + ".json"), runner) if found and not Path(name).exists() else (Path(name), "")


def _read(path: Path, runner: str, layout: RawLayout) -> Named:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        size = path.stat().st_size
        if not size or size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB" if size else "it is empty")
        if suffix in _READERS:
            return _READERS[suffix](file)
        if suffix == ".json":
            return formats.polygraphy(file, runner)
        if suffix == ".npy":
            return {"": formats.npy(file, size, mapped=True)}
        if layout.dtype is None:
            raise ValueError(f"a raw dump needs --dtype and --shape; other files end in {', '.join(SUFFIXES)}")
        return {"": formats.raw(file, size, layout.dtype, layout.shape)}


def load(name: str, layout: RawLayout | None = None) -> Named:
    path, runner = split_name(name)
    try:
        tensors = _read(path, runner, layout or RawLayout())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, KeyError, EOFError, RecursionError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error or 'it is truncated'}") from None
    for key, array in tensors.items():
        if array.dtype.kind not in "biu" and array.dtype.name not in dtypes.ALL_FLOATS:
            raise UsageError(f"cannot use {path}: the tensor {key!r} has the dtype {array.dtype}")
    return tensors

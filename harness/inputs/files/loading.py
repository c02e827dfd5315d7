"""Opens a file of tensors by its suffix, or a folder of such files."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from ...core import dtypes
from ...core.errors import UsageError
from ...core.lookalikes import refuse_lookalike
from ...core.tensor import BITS, Array
from . import formats, text
from .formats import MAX_BYTES, Named
from .text import Printed

_READERS: dict[str, Callable[[IO[bytes]], Named]] = {
    ".npz": formats.npz,
    ".safetensors": formats.safetensors,
    ".pb": formats.onnx_tensor,
    ".pt": formats.torch_file,
    ".pth": formats.torch_file,
}
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
SUFFIXES = (".npy", *_READERS, ".json", *_TEXT_SUFFIXES)
DUMP_SUFFIXES = (*SUFFIXES, ".bin", ".raw")
_ITERATION_FILE = re.compile(r"\d{10}\.json")
_SMALLEST_MAPPED = 16 << 20
"""A mapping holds a file descriptor, and a folder may have thousands of files."""
_PRINTED_NUMBERS = re.compile(rb"(?:\xef\xbb\xbf)?(?=.*\d[\s,;])(?:[\d\s,;.+\-eE\[\]]|nan|inf)*.{0,2}", re.DOTALL)


@dataclass(frozen=True)
class RawLayout:
    """What the user says of the dumps that do not say it themselves."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None


Saved = Array | Printed | Path
"""A tensor as its file gives it; a path is a dump of bare values. Only an array knows both its dtype and its shape."""


def split_name(name: str) -> tuple[Path, str]:
    """`outputs.json:trt` picks one runner of Polygraphy's file, and `outputs:trt` one of its folder."""
    if not Path(name).exists():
        for colon in re.finditer(":", name):
            path = Path(name[: colon.start()])
            if path.suffix == ".json" or path.is_dir():
                return path, name[colon.end() :]
    return Path(name), ""


def _natural(path: Path) -> list[str | int]:
    """Sorts layer2 before layer10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _is_clutter(path: Path) -> bool:
    """Whether git, an editor or a file manager left this. A tensor's name may start with a dot too."""
    is_a_dump = path.suffix.lower() in DUMP_SUFFIXES
    return path.name.startswith("._") or (path.name.startswith(".") and not is_a_dump)


def _files_below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """It follows links, apart from one back to a folder that it is in."""
    above |= {folder.resolve()}
    with _reading(folder):
        paths = [path for path in folder.iterdir() if not _is_clutter(path)]
    for path in paths:
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from _files_below(path, above)


def files_in(folder: Path) -> list[Path]:
    """A folder's dumps, in the order of their numbers."""
    return sorted(_files_below(folder, frozenset()), key=_natural)


def _text_of(path: Path) -> str:
    if path.stat().st_size > text.MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {text.MAX_BYTES >> 20} MiB for text")
    return path.read_text("utf-8-sig")


def _read(path: Path, runner: str) -> Mapping[str, Saved]:
    suffix = path.suffix.lower()
    refuse_lookalike(path, any_bytes=suffix not in (".json", *_TEXT_SUFFIXES))
    with path.open("rb") as file:
        size, head = path.stat().st_size, file.peek(4096)[:4096]
        if not size:
            raise ValueError("it is empty")
        if size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB")
        if suffix in _READERS:
            return _READERS[suffix](file)
        if suffix == ".npy":
            return {"": formats.npy(file, size, mapped=size >= _SMALLEST_MAPPED)}
        if suffix == ".json" and not text.is_trtexec_output(head):
            return formats.by_iteration(formats.polygraphy(file, runner))
    if runner:
        raise ValueError(f"it is trtexec's output, which has no runner {runner!r}")
    if suffix == ".json":
        return text.trtexec_output(_text_of(path))
    if suffix in _TEXT_SUFFIXES or _PRINTED_NUMBERS.fullmatch(head):
        return {"": text.table(_text_of(path))}
    return {"": path}


def _holds_real_numbers(array: Array) -> bool:
    return array.dtype.kind in "biu" or array.dtype.name in (*dtypes.ALL_FLOATS, *BITS)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, KeyError, EOFError, RecursionError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {str(error) or 'it is truncated'}") from None


def _open_file(path: Path, runner: str = "") -> Mapping[str, Saved]:
    with _reading(path):
        return _read(path, runner)


def _open_iterations(files: Sequence[Path], runner: str) -> Mapping[str, Saved]:
    """Polygraphy's folder, which has a numbered file for each iteration."""
    iterations = []
    for path in files:
        with _reading(path), path.open("rb") as file:
            iterations += formats.polygraphy(file, runner)
    return formats.by_iteration(iterations)


def _open_folder(folder: Path, runner: str) -> Mapping[str, Saved]:
    """A file's tensor is named by the file, without its suffix. Those of a file with several follow after a slash."""
    files = files_in(folder)
    if files and all(_ITERATION_FILE.fullmatch(str(path.relative_to(folder))) for path in files):
        return _open_iterations(files, runner)
    if runner:
        raise UsageError(f"{folder} is no folder of Polygraphy's, so it has no runner {runner!r}")
    tensors: dict[str, Saved] = {}
    for path in files:
        stem = path.relative_to(folder).as_posix()
        if not path.suffix[1:].isdecimal():  # the 0 of layer.0 is part of its name
            stem = stem.removesuffix(path.suffix)
        own = _open_file(path)
        for key, saved in own.items():
            name = stem if len(own) == 1 else f"{stem}/{key}"
            if name in tensors:
                raise UsageError(f"{folder} has two files for the tensor {name!r}; keep one")
            tensors[name] = saved
    if not tensors:
        raise UsageError(f"{folder} holds no tensors")
    return tensors


def open_saved(name: str) -> Mapping[str, Saved]:
    path, runner = split_name(name)
    tensors = _open_folder(path, runner) if path.is_dir() else _open_file(path, runner)
    for key, saved in tensors.items():
        if isinstance(saved, np.ndarray) and not _holds_real_numbers(saved):
            raise UsageError(f"cannot use {path}: the tensor {key!r} has the dtype {saved.dtype}")
    return tensors


def shape_of(saved: Saved | None) -> tuple[int, ...] | None:
    """The shape that the file itself gives, if it gives one."""
    if isinstance(saved, Printed):
        return saved.values.shape if saved.has_shape else None
    return saved.shape if isinstance(saved, np.ndarray) else None


def with_commas_settled(saved: Saved, shape: tuple[int, ...] | None) -> Saved:
    """The number of values tells whether a text's commas are decimal marks, where the text itself does not."""
    if not isinstance(saved, Printed) or saved.as_one_column is None or shape is None:
        return saved
    is_one_column = math.prod(shape) == saved.as_one_column.values.size
    return saved.as_one_column if is_one_column else replace(saved, as_one_column=None)


def as_array(saved: Saved, layout: RawLayout, source: str) -> Array:
    """The tensor, with the layout standing in for what its file does not say."""
    saved = with_commas_settled(saved, layout.shape)
    if isinstance(saved, np.ndarray):
        return saved
    try:
        if isinstance(saved, Path):
            source = str(saved)
            if layout.dtype is None:
                raise ValueError(f"a raw dump needs --dtype and --shape; other files end in {', '.join(SUFFIXES)}")
            return formats.raw(saved.read_bytes(), layout.dtype, layout.shape)
        if saved.as_one_column:
            rows = saved.as_one_column.values.size
            raise ValueError(f"its commas may be decimal marks or divide integers; give --shape {rows} or {rows}x2")
        if layout.shape is not None and not saved.has_shape:
            if math.prod(layout.shape) != saved.values.size:
                raise ValueError(f"it holds {saved.values.size} numbers, and the shape is {layout.shape}")
            saved = replace(saved, values=saved.values.reshape(layout.shape))
        return saved.stored_as(layout.dtype or saved.likely_dtype)
    except ValueError as error:
        raise UsageError(f"cannot read {source}: {error}") from None


def check_layout_is_used(layout: RawLayout, tensors: list[Saved]) -> None:
    if layout.dtype and all(isinstance(saved, np.ndarray) for saved in tensors):
        raise UsageError("--dtype describes a raw dump or text, and these files have their own; see --precision")
    if layout.shape is not None and all(shape_of(saved) is not None for saved in tensors):
        raise UsageError("--shape describes a raw dump or text, and these files have their own")


def load(name: str, layout: RawLayout | None = None) -> Named:
    saved, layout = open_saved(name), layout or RawLayout()
    check_layout_is_used(layout, list(saved.values()))
    return {key: as_array(tensor, layout, name) for key, tensor in saved.items()}

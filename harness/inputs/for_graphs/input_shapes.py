"""Lengths for a model's dynamic dimensions, and the refusal of a job that cannot fit."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...core import hardware
from ...core.errors import UsageError, unknown
from ...graphs.graph import Graph, Port, Shape
from ...oracle.memory import bytes_needed

_MOST_CHANNELS = 4
_NOT_AN_IMAGE = re.compile("past|key|value|mask|cache|bias", re.IGNORECASE)
_GB = 1 << 30


@dataclass(frozen=True)
class Guess:
    """The length of each kind of dimension."""

    batch: int = 2
    sequence: int = 16
    side: int = 224
    channels: int = 3


_GUESSES = (
    Guess(),
    Guess(batch=1),
    Guess(batch=1, sequence=256, side=256, channels=1),
    Guess(batch=1, sequence=256, side=256),
    Guess(batch=1, sequence=4096, side=64, channels=4),
)
OTHER_LENGTHS = Guess(batch=3, sequence=13)
"""These are not multiples of any vector's width."""


def _channel_axis(port: Port) -> int | None:
    """The axis of an image's channels. It is the last only where the model says so."""
    dims = port.dims or ()
    if len(dims) != 4 or _NOT_AN_IMAGE.search(port.name):
        return None
    second, last = dims[1], dims[3]
    is_last = last <= _MOST_CHANNELS if isinstance(last, int) else last.lower() in ("c", "channel", "channels")
    return 3 if is_last and isinstance(second, str) else 1


def _length(port: Port, axis: int, guess: Guess) -> int:
    dims = port.dims or ()
    name, channel_axis = str(dims[axis]), _channel_axis(port)
    if "batch" in name.lower() or (axis == 0 and len(dims) > 1):
        return guess.batch if channel_axis is None else 1
    if channel_axis is not None:
        return guess.channels if axis == channel_axis else guess.side
    is_the_past_length = "past" in name and "+" not in name
    return 0 if is_the_past_length else guess.sequence


def shapes_for(graph: Graph, lengths: Mapping[str, int], guess: Guess) -> dict[str, Shape]:
    """`lengths` are those that the user chose."""
    chosen, shapes = dict(lengths), {}
    # An input of higher rank says more about what a dimension that it shares is.
    for port in sorted(graph.inputs, key=lambda port: -len(port.dims or ())):
        if port.dims is None:
            raise UsageError(f"{graph.name}: the input {port.name!r} has no shape, so it needs --inputs")
        shapes[port.name] = tuple(
            dim if isinstance(dim, int) else chosen.setdefault(dim or f"{port.name}/{axis}", _length(port, axis, guess))
            for axis, dim in enumerate(port.dims)
        )
    return {port.name: shapes[port.name] for port in graph.inputs}


def guesses(graph: Graph, lengths: Mapping[str, int]) -> Iterator[dict[str, Shape]]:
    """The shapes to try, likeliest first."""
    named = {dim for port in graph.inputs for dim in port.dims or () if isinstance(dim, str) and dim}
    if surplus := lengths.keys() - named:
        raise unknown("dimension", min(surplus), sorted(named))
    tried = []
    for guess in _GUESSES:
        if (shapes := shapes_for(graph, lengths, guess)) not in tried:
            tried.append(shapes)
            yield shapes


def fits(graph: Graph, shapes: Mapping[str, Shape]) -> bool:
    """Whether a run that nobody asked for would leave half of the memory free."""
    return 2 * bytes_needed(graph, shapes) <= hardware.available_memory()


def refuse_if_too_large(graph: Graph, shapes: Mapping[str, Shape]) -> None:
    needed, available = bytes_needed(graph, shapes), hardware.available_memory()
    if needed > available:
        raise UsageError(
            f"{graph.name} needs about {needed / _GB:,.1f} GB of memory on inputs of these shapes, and "
            f"{available / _GB:,.1f} GB are available; give smaller inputs, or shorten a dimension with --dim"
        )

"""Changes that no run of a region has shown, though other inputs would: in a table's rows, a limit or a guard."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.tensor import Array
from ...core.tolerance import ModelLimits
from ...graphs.graph import Node, Trait
from ...graphs.values import is_float
from .change_causes import ChangeCause, changes_among_twins
from .constants import ConstantPair
from .regions import GraphPair, Matching, Piece, Region

_ROWS = 1 << 12


def _is_a_changed_limit(matching: Matching, node: Node) -> bool:
    """Whether the node compares with another number than before, or bounds an integer by another."""
    pairs = [matching.constants[name] for name in node.inputs if name in matching.constants]
    changed = [pair for pair in pairs if not pair.is_kept and pair.is_comparable]
    if node.has(Trait.COMPARES):
        return bool(changed)
    return node.has(Trait.BOUNDS) and any(not is_float(pair.value) for pair in changed)


def _tables(piece: Piece) -> Iterator[tuple[Node, str]]:
    """The static matrices from which the inputs decide what is read, each with the node that reads it."""
    dequantized = {node.outputs[0]: node.inputs[0] for node in piece.nodes if node.has(Trait.DEQUANTIZES)}
    for node in piece.nodes:
        if node.indices or node.has(Trait.SLICES):
            for name in (dequantized.get(name, name) for name in node.inputs):
                if name in piece.statics and piece.side.static_value(name).ndim > 1:
                    yield node, name


def _as_rows(table: Array) -> Array:
    return table.reshape(-1, table.shape[-1])


def _wrong_quantized_rows(table: Array, original: Array, limits: ModelLimits) -> Array:
    """The rows that are no straight line through the original's, or that are flat where those are not."""
    slopes, is_bent, spans = [], [], []
    for start in range(0, len(table), _ROWS):
        steps, values = (rows[start : start + _ROWS].astype(np.float64) for rows in (table, original))
        steps, values = (rows - rows.mean(axis=1, keepdims=True) for rows in (steps, values))
        slope = (steps * values).sum(axis=1) / np.maximum(np.square(values).sum(axis=1), np.finfo(np.float64).tiny)
        slopes.append(slope)
        is_bent.append(np.abs(steps - slope[:, None] * values).max(axis=1) > limits.table_steps)
        spans.append(np.ptp(values, axis=1))
    slope = np.concatenate(slopes)
    is_flat = (slope <= 0) & (np.concatenate(spans) * np.median(slope) > 2 * limits.table_steps)
    return np.flatnonzero(np.concatenate(is_bent) | is_flat)


def _table_change(pair: ConstantPair, limits: ModelLimits) -> str | None:
    """A table with some rows kept and others changed. If all differ, a neighbour may have been folded into it."""
    value, original = _as_rows(pair.value), _as_rows(pair.original)
    if len(value) < len(original):
        first_rows = ConstantPair(pair.name, value, original[: len(value)], pair.precision, pair.smallest_clamp)
        if not first_rows.is_kept:
            return None
        return f"the table {pair.name} has {len(value)} rows, and the reference's has {len(original)}"
    if pair.is_comparable:
        wrong = np.unique(pair.changed // value.shape[1])
    elif value.shape == original.shape and is_float(original):
        wrong = _wrong_quantized_rows(value, original, limits)
    else:
        return None
    filled = np.flatnonzero((original != 0).any(axis=1))
    if not wrong.size or np.isin(filled, wrong).all():
        return None
    rows = (
        f"all in row {wrong[0]}"
        if wrong.size == 1
        else f"in {wrong.size} of its {len(value)} rows, from row {wrong[0]} on"
    )
    return f"the table {pair.name} differs from the reference's, {rows}"


def _changed_tables(pair: GraphPair, region: Region) -> Iterator[ChangeCause]:
    originals = [name for _, name in _tables(region.original)]
    for node, name in _tables(region.converted):
        pairs = [pair.constant_pair(name, original) for original in originals]
        pairs = [one for one in pairs if one.value.shape[-1] == one.original.shape[-1]]
        if not any(one.is_kept for one in pairs):
            # A quantized table is compared by its shape alone, so it must have just one counterpart.
            same_shape = [one for one in pairs if one.value.shape == one.original.shape]
            if not is_float(pair.converted.static_value(name)):
                pairs = same_shape if len(same_shape) == 1 else []
            if message := next(filter(None, (_table_change(one, pair.limits) for one in pairs)), None):
                yield ChangeCause(node, message)


def _finds_specials(node: Node) -> bool:
    compares_with_itself = node.has(Trait.COMPARES) and len(node.inputs) == 2 and len(node.reads) == 1
    return node.has(Trait.FINDS_SPECIALS) or compares_with_itself


def _other_comparisons(piece: Piece) -> int:
    return sum(node.has(Trait.COMPARES) and not _finds_specials(node) for node in piece.nodes)


def _lost_guard(pair: GraphPair, region: Region) -> Iterator[ChangeCause]:
    """A probe may not show that such a test is gone: the value may reach the result anyway, or have no defined one."""
    producers = pair.original.graph.producers
    no_longer_read = [name for name in region.original.inputs if name not in region.pairs.values()]
    unread = [producers[name] for name in no_longer_read if name in producers]
    guard = next(filter(_finds_specials, (*region.original.nodes, *unread)), None)
    nodes = region.converted.nodes
    has_a_new_comparison = _other_comparisons(region.converted) > _other_comparisons(region.original)
    if guard and nodes and not has_a_new_comparison and not any(map(_finds_specials, nodes)):
        message = f"the reference tests for NaN or infinity in {guard.name} ({guard.op}), and nothing here does"
        yield ChangeCause(nodes[-1], message)


def _added_guard(pair: GraphPair, region: Region) -> Iterator[ChangeCause]:
    """No probe takes a NaN to an integer, since formats leave that open."""
    if pair.converted.graph.is_float(region.converted.target) or region.original.has(Trait.ZEROES_EMPTY_ROWS):
        return
    guard = next(filter(_finds_specials, region.converted.nodes), None)
    if guard and not any(map(_finds_specials, region.original.nodes)) and not _other_comparisons(region.original):
        yield ChangeCause(guard, "it tests for NaN or infinity, and the reference does not")


def changes(pair: GraphPair, region: Region) -> list[ChangeCause]:
    found = [*_changed_tables(pair, region), *_lost_guard(pair, region), *_added_guard(pair, region)]
    # Of several changed nodes, one may make up for another.
    changed = region.matching.changed_nodes if region.matching else []
    if region.matching and len(changed) == 1 and _is_a_changed_limit(region.matching, changed[0]):
        found += changes_among_twins(region.matching, changed)
    return found


def _limits(piece: Piece) -> set[int]:
    readers = (node for node in piece.nodes if node.has(Trait.BOUNDS | Trait.COMPARES | Trait.SLICES))
    arrays = (piece.side.static_value(name) for node in readers for name in node.inputs if name in piece.statics)
    return {int(number) for array in arrays if array.dtype.kind in "iu" and array.size <= 8 for number in array.flat}


def lengths_worth_trying(region: Region) -> set[int]:
    """The integers by which only one of the pieces cuts or compares. An input just longer than one may show why."""
    return _limits(region.converted) ^ _limits(region.original)

"""What a run shows beyond its verdicts."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.result import Result
from ..core.text import first_lines
from ..worker.backend import GPU, SIMULATOR

_MOST_LINES = 3


def simulator_of(result: Result) -> str:
    """What stood in for the hardware, in words; "" if nothing did."""
    simulator, adapter = result.versions.get(SIMULATOR), result.versions.get(GPU)
    return f"{simulator}, {adapter}" if simulator and adapter else simulator or ""


def simulators(results: Sequence[Result]) -> list[str]:
    """One line for each backend whose results are a simulator's."""
    sides = (side for result in results for side in result.by_backend if SIMULATOR in side.versions)
    by_backend = {side.backend: side for side in sides}
    return [
        f"{backend} ran on a simulator ({simulator_of(result)}): that tests the software, not the silicon"
        for backend, result in by_backend.items()
    ]


def _worse_in_16_bits(results: Sequence[Result]) -> list[str]:
    in_8_bits = {(result.id, result.seed): result for result in results if result.dtype == "qint8" and result.elements}
    lines = []
    for result in results:
        if result.dtype != "qint16" or result.saturated:
            continue
        other = in_8_bits.get((result.id.replace("/qint16/", "/qint8/"), result.seed))
        if other and result.max_error > other.max_error:
            lines.append(
                f"{result.id}: 16 bits came out worse than 8: "
                f"its largest error is {result.max_error:.3g}, against {other.max_error:.3g}"
            )
    return lines


def _saturation(results: Sequence[Result]) -> list[str]:
    saturated = [result for result in results if result.saturated]
    if not saturated:
        return []
    worst = max(saturated, key=lambda result: result.saturated / max(result.elements, 1))
    return [
        f"saturation: {len(saturated)} checks have exact values beyond the calibrated range, most in {worst.id}: "
        f"{worst.saturated} of {worst.elements}"
    ]


def _notes_on_nodes(results: Sequence[Result]) -> list[str]:
    lines = (
        f"{result.op} on {result.backend}: {node.name}: {node.note}"
        for result in results
        for node in result.nodes
        if node.note and not node.fallback
    )
    return list(dict.fromkeys(lines))


def remarks(results: Sequence[Result]) -> list[str]:
    kinds = (_worse_in_16_bits(results), _saturation(results), _notes_on_nodes(results))
    return [line for lines in kinds for line in first_lines(lines, _MOST_LINES, "more like these")]

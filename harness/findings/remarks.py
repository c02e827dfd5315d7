"""What a run shows beyond its verdicts."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.result import Result


def _few(lines: Sequence[str]) -> list[str]:
    return [*lines[:3], *([f"... and {len(lines) - 3} more like these"] if lines[3:] else [])]


def remarks(results: Sequence[Result]) -> list[str]:
    eight_bits = {(r.id, r.seed): r for r in results if r.dtype == "qint8" and r.elements}
    worse = [
        f"{r.id}: 16 bits came out worse than 8: its largest error is {r.max_error:.3g}, against {other.max_error:.3g}"
        for r in results
        if r.dtype == "qint16" and (other := eight_bits.get((r.id.replace("/qint16/", "/qint8/"), r.seed)))
        if r.max_error > other.max_error and not r.saturated
    ]
    saturated = [r for r in results if r.saturated]
    worst = max(saturated, key=lambda r: r.saturated / max(r.elements, 1), default=None)
    saturation = (
        [
            f"saturation: {len(saturated)} checks have exact values beyond the calibrated range, most in {worst.id}: "
            f"{worst.saturated} of {worst.elements}"
        ]
        if worst
        else []
    )
    ignored = {
        f"{r.op} on {r.backend}: {node.name}: {node.note}": None
        for r in results
        for node in r.nodes
        if node.note and not node.fallback
    }
    return [*_few(worse), *saturation, *_few(list(ignored))]

"""Says which nodes did not run on the device that was asked for."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.placement import PlacedNode

_MOST_NAMED = 3


def fallback_lines(nodes: Sequence[PlacedNode], label: str = "") -> list[str]:
    fallen = [node for node in nodes if node.fallback]
    if not fallen:
        return []
    names = ", ".join(dict.fromkeys(f"{node.name} on the {node.device}" for node in fallen[:_MOST_NAMED]))
    if len(fallen) > _MOST_NAMED:
        names += ", ..."
    why = next((f" ({node.note})" for node in fallen if node.note), "")
    return [f"{label}{len(fallen)} of {len(nodes)} nodes did not run on the device asked for: {names}{why}"]


def computed_elsewhere(nodes: Sequence[PlacedNode]) -> bool:
    """Whether nodes fell back, and those on the device that was asked for did none of the work."""
    return any(node.fallback for node in nodes) and all(node.fallback or node.only_moves for node in nodes)

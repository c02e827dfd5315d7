"""The artifacts folder that TIDL's compiler writes."""

from __future__ import annotations

import re
from pathlib import Path

from .engine import Engine, Layer

_MOST_NODES = 1_000_000


def _text(folder: Path, name: str) -> str:
    path = next((path for path in (folder / name, folder / "tempDir" / name) if path.is_file()), None)
    return path.read_text("utf-8-sig", errors="replace") if path else ""


def _subgraphs(text: str) -> list[list[int]]:
    """allowedNode.txt: the number of subgraphs, then for each the number of its nodes and their indices."""
    try:
        numbers = iter([int(word) for word in text.split()])
        subgraphs = []
        for _ in range(next(numbers)):
            node_count = next(numbers)
            subgraphs.append([next(numbers) for _ in range(node_count)])
        return subgraphs
    except (ValueError, StopIteration):
        raise ValueError("allowedNode.txt is cut short, or is not a list of whole numbers") from None


def parse(folder: Path) -> list[Engine]:
    """Raises ValueError if the folder cannot show which nodes were left out."""
    allowed = _text(folder, "allowedNode.txt")
    if not allowed.strip():
        return []
    offloaded = {node: index for index, nodes in enumerate(_subgraphs(allowed)) for node in nodes}
    described = {
        int(found[1]): (f"{found[2]} ({found[3]})", " ".join(found[4].partition("diagInfo")[2].split()))
        for found in re.finditer(r"^(\d+) (\S+) (\S+)(.*)$", _text(folder, "graphvizInfo.txt"), re.MULTILINE)
    }
    counted = re.search(r"numGraphNodes *= *(\d+)", _text(folder, "onnxrtMetaData.txt"))
    if not counted and not described:
        raise ValueError("without onnxrtMetaData.txt or tempDir/graphvizInfo.txt, the number of nodes is unknown")
    count = int(counted[1]) if counted else 0
    if count > _MOST_NODES:
        raise ValueError(f"onnxrtMetaData.txt claims {count} nodes, and the limit is {_MOST_NODES}")
    engine = Engine(accelerator="tidl")
    for index in sorted({*range(count), *described, *offloaded}):
        name, why = described.get(index, (f"node {index}", ""))
        name = name if name not in engine.layers else f"{name} #{index}"
        if index in offloaded:
            engine.layers[name] = Layer(name, "tidl", reason=f"subgraph {offloaded[index]}")
        else:
            engine.layers[name] = Layer(name, "cpu", fallback=True, reason=why or "not offloaded")
    return [engine]

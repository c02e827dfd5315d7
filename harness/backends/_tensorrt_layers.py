"""What an engine's inspector and its build log say about each layer."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..worker.backend import Node, narrowest_float
from .placement import tensorrt_log
from .placement.engine import Layer

_MOVES = {"Constant", "NoOp", "Reformat", "Shape", "ShapeHostToDevice", "DeviceToShapeHost", "TrainStation"}
_WORDS = {"bfloat16": r"BF16|BFloat16", "float16": r"FP16|Half", "float32": r"FP32|\bFloat\b"}


def _precision(layer: dict[str, Any]) -> str:
    """These are the types of its input tensors; TF32 shows only in the tactic's name."""
    if "tf32" in layer.get("TacticName", "").lower():
        return "tf32"
    text = " ".join(str(t.get("Format/Datatype", t.get("Datatype", ""))) for t in layer.get("Inputs", []))
    quantized = next((name for name, word in (("int8", "Int8"), ("float8", "FP8")) if word in text), "")
    return quantized or narrowest_float([name for name, words in _WORDS.items() if re.search(words, text)])


def _inspected_nodes(inspected: str, on_dla: bool, fell_back: bool) -> list[Node]:
    found = []
    for entry in json.loads(inspected)["Layers"]:
        layer = entry if isinstance(entry, dict) else {"Name": entry}
        kind = layer.get("LayerType", "")
        # Built without GPU_FALLBACK, it has nothing else to run on, whatever the inspector calls the layer.
        device = "dla" if on_dla and (kind == "DLA" or not fell_back) else "gpu"
        if kind not in _MOVES:
            found.append(Node(layer["Name"], kind, device, _precision(layer), fallback=on_dla and device == "gpu"))
    return found


def _logged_layers(log: Sequence[str]) -> list[Layer]:
    """The layers that the log speaks of, without the constants.

    The DLA has no constant layer, so each gets a warning. Yet it only holds weights, and computes nothing on the GPU.
    """
    engines = tensorrt_log.parse("\n".join(log)).engines
    constants = tensorrt_log.constants_in(log)
    return [layer for engine in engines for layer in engine.layers.values() if layer.name not in constants]


def _note(layer: Layer, fell_back: bool) -> str:
    notes = []
    if layer.fallback and fell_back and layer.reason:
        notes.append(layer.reason)
    if layer.ignored_precision:
        notes.append(f"precision constraint ignored, {layer.ignored_precision}")
    return "; ".join(notes)


def nodes(inspected: str, log: Sequence[str], on_dla: bool = False, fell_back: bool = False) -> list[Node]:
    """`on_dla` says that the DLA was asked for, and `fell_back` that the engine did not build without the GPU."""
    found = _inspected_nodes(inspected, on_dla, fell_back)
    for layer in _logged_layers(log):
        note = _note(layer, fell_back)
        if not note:
            continue
        index = next((index for index, node in enumerate(found) if layer.name in node.name), None)
        if index is None:
            found.append(Node(layer.name, "", "gpu", fallback=layer.fallback and fell_back, note=note))
        else:
            found[index] = replace(found[index], note=note)
    if fell_back and not any(node.fallback or node.device == "dla" for node in found):
        found.append(Node("the engine", "", "gpu", fallback=True, note="it has no layer on the DLA"))
    return found

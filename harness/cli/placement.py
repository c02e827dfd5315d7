"""`opdiff placement`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from ..backends.placement import tensorrt_log, tidl_artifacts
from ..backends.placement.engine import Build, Engine
from ..core.errors import UsageError
from ..core.exit_status import FINE, FOUND, NOT_JUDGED
from ..core.lookalikes import refuse_lookalike
from ..core.text import counted, printable, shortened
from ..reports import json_file, terminal
from . import common

_MAX_BYTES = 512 << 20
_NAMES_SHOWN = 3


def _read(path: Path) -> Build:
    try:
        if path.is_dir():
            return Build(tidl_artifacts.parse(path))
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB")
        refuse_lookalike(path)
        return tensorrt_log.parse(path.read_text("utf-8-sig", errors="replace"))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _layer_names(names: Sequence[str], show_all: bool) -> str:
    if show_all:
        return ", ".join(names)
    shown = [name if len(name) <= 40 else name[:38] + ".." for name in names[:_NAMES_SHOWN]]
    return ", ".join(shown) + (", ..." if len(names) > _NAMES_SHOWN else "")


def _layer_groups(engine: Engine) -> dict[tuple[str, str], list[str]]:
    """The layers' names, by where they were placed and why."""
    groups: dict[tuple[str, str], list[str]] = {}
    for layer in engine.layers.values():
        if layer.device != "unknown":
            where = layer.device.upper() + (", fallback" if layer.fallback else "")
            groups.setdefault((where, layer.reason.replace(f" for layer {layer.name}", "")), []).append(layer.name)
    for layer in engine.layers.values():
        if layer.ignored_precision:
            groups.setdefault(("precision ignored", layer.ignored_precision), []).append(layer.name)
    return groups


def _show_engine(out: Console, number: int, engine: Engine, show_all: bool) -> None:
    layers_on = Counter(layer.device for layer in engine.layers.values() if layer.device != "unknown")
    devices = [device for device in dict.fromkeys([engine.accelerator, *layers_on]) if device]
    overview = ", ".join(f"{layers_on[device]} on the {device.upper()}" for device in devices)
    out.print(f"engine {number}: {overview or 'no placement shown'}", style="bold")
    for (where, why), names in _layer_groups(engine).items():
        reason = f"{why}: " if why else ""
        out.print(printable(f"  {where:<18}{len(names):>4}  {reason}{_layer_names(names, show_all)}"))


def _counts(engines: Sequence[Engine]) -> dict[str, int]:
    fallbacks = [name for engine in engines for name in engine.fallback_warnings]
    ignored = [name for engine in engines for name in engine.precision_warnings]
    layers = [layer for engine in engines for layer in engine.layers.values()]
    return {
        "engines": len(engines),
        "on_accelerator": sum(layer.device in ("dla", "tidl") for layer in layers),
        "fallback_warnings": len(fallbacks),
        "fallback_names": len(set(fallbacks)),
        "precision_warnings": len(ignored),
        "precision_names": len(set(ignored)),
    }


def _summary(build: Build, counts: Mapping[str, int]) -> str:
    accelerator = next((engine.accelerator.upper() for engine in build.engines if engine.accelerator), "")
    parts = [counted(counts["engines"], "engine")]
    parts += [f"{counts['on_accelerator']} layers on the {accelerator}"] if accelerator else []
    if counts["fallback_warnings"]:
        parts.append(f"{counts['fallback_warnings']} fallback warnings for {counts['fallback_names']} layer names")
    if counts["precision_warnings"]:
        parts.append(
            f"{counts['precision_warnings']} ignored precision constraints for {counts['precision_names']} names"
        )
    if build.is_cut:
        parts.append("and the log ends before the build does")
    return ", ".join(parts)


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    build = _read(arguments.log)
    engines = build.engines
    counts = _counts(engines)
    layers = [{**asdict(layer), "engine": n} for n, engine in enumerate(engines, 1) for layer in engine.layers.values()]
    if arguments.json:
        json_file.write_document(
            {**counts, "failure": build.failure, "is_cut": build.is_cut, "layers": layers}, arguments.json
        )
    out = terminal.console()
    for number, engine in enumerate(engines, 1):
        _show_engine(out, number, engine, arguments.all)
    placed = [layer for layer in layers if layer["device"] != "unknown"]
    if build.failure:
        out.print(printable(f"FAILED: the build failed: {shortened(build.failure, 400)}"), style="bold red")
        return FOUND
    if not placed:
        out.print(printable(f"{arguments.log} shows no placement; for TensorRT, log the build at INFO level or above"))
        return NOT_JUDGED
    fell_back = any(layer["fallback"] for layer in placed)
    if fell_back:
        state, status = "FALLBACK", FOUND
    elif build.is_cut:
        state, status = "NOT JUDGED", NOT_JUDGED
    else:
        state, status = "OK", FINE
    out.print(f"\n{state}: {_summary(build, counts)}", style="bold red" if status else "bold green")
    return status

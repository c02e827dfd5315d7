"""Where in the model a difference starts: which half, which path, and for a transformers model which module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ..core.tensor import Array
from . import budget
from .budget import Distance
from .rules import Encoded
from .steps import Decoder
from .torch_decoder import TorchDecoder, to_array

_SAMPLE = 1 << 14
_BOOKKEEPING = ("_", "transformers_version", "dtype", "torch_dtype", "architectures", "use_cache")


@dataclass(frozen=True)
class Location:
    part: str = ""
    """encoder or decoder"""
    path: str = ""
    """cached, if the same tokens in one pass give the right logits; otherwise both."""
    module: str = ""
    detail: str = ""


@contextmanager
def _watched(model: Any) -> Iterator[dict[tuple[str, str, int], tuple[str, Array]]]:
    """A sample of each module's first input and output as they happen, with the module whose own code made it."""
    seen: dict[tuple[str, str, int], tuple[str, Array]] = {}
    counts, running = Counter[tuple[str, str]](), [""]

    def note(name: str, kind: str, value: Any) -> None:
        first = (
            next(iter(value.values() if isinstance(value, dict) else value), None)
            if isinstance(value, tuple | list | dict)
            else value
        )
        if isinstance(first, torch.Tensor) and first.is_floating_point() and first.numel():
            stride = first.numel() // _SAMPLE | 1
            while stride > 1 and first.dim() and first.shape[-1] % stride == 0:  # or it would skip whole columns
                stride += 2
            counts[name, kind] += 1
            seen[name, kind, counts[name, kind]] = running[-1], to_array(first.flatten()[::stride]).copy()

    with ExitStack() as hooks:
        for name, module in model.named_modules():

            def enter(module: Any, args: Any, name: str = name) -> None:
                note(name, "input", args)
                running.append(name)

            def leave(module: Any, args: Any, output: Any, name: str = name) -> None:
                note(name, "output", output)
                running.pop()

            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        yield seen


def _changed_config(ours: dict[str, Any], theirs: dict[str, Any], within: str = "") -> list[str]:
    said = []
    for key in sorted(ours.keys() | theirs.keys(), key=str):
        old, new = ours.get(key), theirs.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            said += _changed_config(old, new, f"{within}{key}.")
        elif old != new and not str(key).startswith(_BOOKKEEPING):
            said.append(f"{within}{key} is {new!r:.40}, and the reference has {old!r:.40}")
    return said


def _changed_weights(candidate: Any, reference: Any, module: str) -> list[str]:
    """Those of the module and of what it holds, which the rounding of the reference's does not give."""
    ours, said = reference.state_dict(), []
    for name, weight in candidate.get_submodule(module).state_dict(prefix=f"{module}." if module else "").items():
        if name in ours and ours[name].shape == weight.shape:
            differs = ours[name].to(weight.dtype) != weight.cpu()
            said += [f"{name} differs in {int(differs.sum())} of {differs.numel()} values"] * bool(differs.any())
    return said


class Locator:
    def __init__(self, candidate: Decoder, exact: TorchDecoder, honest: TorchDecoder, dtype: str) -> None:
        self.candidate, self.exact, self.honest = candidate, exact, honest
        self.factor = budget.factors(dtype)[0]

    def _is_off(self, got: Array, exact: Array, honest: Array) -> bool:
        noise, size = budget.distance(honest, exact, centred=False), budget.distance(0 * exact, exact, centred=False)
        floor = torch.finfo(self.honest.model.dtype).eps / 4
        noise = Distance(max(noise.rms, floor * size.rms), max(noise.largest, floor * size.largest))
        return budget.distance(got, exact, centred=False).over(noise) > self.factor

    def first_module(self, encoded: Encoded, tokens: Sequence[int], cached: bool = False) -> Location | None:
        """With `cached`, of the last step of a run that takes one token at a time."""
        if not isinstance(self.candidate, TorchDecoder):
            return None
        traces = []
        for side in (self.candidate, self.exact, self.honest):
            side.forget()
            with _watched(side.model) as seen:
                side.begin(encoded)
                for part in [encoded.start, *([token] for token in tokens)] if cached else [[*encoded.start, *tokens]]:
                    side.advance(part)
            traces.append(seen)
        theirs, exact, honest = traces
        for key, (module, got) in theirs.items():
            comparable = all(key in trace and trace[key][1].shape == got.shape for trace in (exact, honest))
            if comparable and self._is_off(got, exact[key][1], honest[key][1]):
                model, reference = self.candidate.model, self.honest.model
                changes = _changed_weights(model, reference, module)[:2]
                changes = changes or _changed_config(reference.config.to_dict(), model.config.to_dict())[:2]
                return Location(module=module or type(model).__name__, detail="; ".join(changes))
        return None

    def locate(self, encoded: Encoded, tokens: Sequence[int], allowed: Distance) -> Location:
        """`tokens` lead up to a step whose logits are further off than `allowed`."""
        theirs, exact, honest = (side.begin(encoded) for side in (self.candidate, self.exact, self.honest))
        part, path = "", "both"
        if theirs is not None and exact is not None and honest is not None:
            part = "encoder" if theirs.shape != exact.shape or self._is_off(theirs, exact, honest) else "decoder"
        got, wanted = (side.advance([*encoded.start, *tokens])[0] for side in (self.candidate, self.exact))
        if tokens and budget.distance(got, wanted).over(allowed) <= 1:
            path = "cached"
        found = self.first_module(encoded, tokens, path == "cached") or Location()
        return Location(part, path, found.module, found.detail)

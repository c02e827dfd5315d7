"""Where in the model a difference starts: which half, path and module, or another base of the rotary embeddings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..core import dtypes
from ..core.generation_details import WEIGHTS, Generation
from ..core.numerics import magnitudes
from ..core.tensor import Array
from . import budget
from .budget import Distance
from .honest_run import HonestRun, with_weights
from .rules import Encoded
from .steps import Decoder, log_softmax
from .torch_decoder import TorchDecoder, to_array

_SAMPLE = 1 << 14
_OUTLIERS = 0.01
_BOOKKEEPING = ("_", "transformers_version", "dtype", "torch_dtype", "architectures", "use_cache")
USUAL_ROPE_BASES = (1e3, 1e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
FEWEST_ROPE_STEPS = 16
"""With fewer scored steps than this, noise alone can favour another base."""
_MOST_ROPE_STEPS = 64
_LEAST_ERROR = float(np.finfo(np.float32).eps)
_Event = tuple[str, bool, int]
"""One tensor that passes the border of a module: the module, whether it is the output, and the call's number."""


@dataclass(frozen=True)
class _Seen:
    made_by: str
    """The module whose own code computed the tensor."""
    sample: Array


def _first_tensor(value: object) -> torch.Tensor | None:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        value = value[0] if value else None
    return value if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() else None


def _sample(tensor: torch.Tensor) -> Array:
    stride = tensor.numel() // _SAMPLE | 1
    while stride > 1 and tensor.dim() and tensor.shape[-1] % stride == 0:  # or it would skip whole columns
        stride += 2
    return to_array(tensor.flatten()[::stride]).copy()


def _record(decoder: TorchDecoder, encoded: Encoded, prefix: Sequence[int], cached: bool) -> dict[_Event, _Seen]:
    """Records each module's first input and output, in the order in which they happen."""
    seen: dict[_Event, _Seen] = {}
    calls = Counter[tuple[str, bool]]()
    running = [""]

    def note(name: str, is_output: bool, value: object) -> None:
        tensor = _first_tensor(value)
        if tensor is not None:
            calls[name, is_output] += 1
            seen[name, is_output, calls[name, is_output]] = _Seen(running[-1], _sample(tensor))

    def enter(name: str, module: torch.nn.Module, arguments: object) -> None:
        note(name, False, arguments)
        running.append(name)

    def leave(name: str, module: torch.nn.Module, arguments: object, output: object) -> None:
        note(name, True, output)
        running.pop()

    with ExitStack() as hooks:
        for name, module in decoder.model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        decoder.forget()
        decoder.begin(encoded)
        for length in range(len(encoded.start) if cached else len(prefix), len(prefix) + 1):
            decoder.advance(prefix[:length])
    return seen


def _changed_config(reference: Mapping[str, object], candidate: Mapping[str, object], within: str = "") -> list[str]:
    changes = []
    for key in sorted(reference.keys() | candidate.keys(), key=str):
        before, now = reference.get(key), candidate.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            changes += _changed_config(before, now, f"{within}{key}.")
        elif before != now and not str(key).startswith(_BOOKKEEPING):
            changes.append(f"{within}{key} is {now!r:.40}, and the reference has {before!r:.40}")
    return changes


def _is_rounded_from(weight: torch.Tensor, original: torch.Tensor) -> bool:
    """A checkpoint may have been saved in one half type, and loaded in another type."""
    saved_as = (weight.dtype, torch.bfloat16, torch.float16)
    return any(torch.equal(original.to(dtype).to(weight.dtype), weight.cpu()) for dtype in saved_as)


def _changed_weights(
    candidate: torch.nn.Module, reference: torch.nn.Module, module: str, allows_halves: bool = False
) -> list[str]:
    """A line for each weight under the module that is not the reference's, rounded.

    With `allows_halves`, it may also have been rounded to a half type that is not its own.
    """
    reference_weights = reference.state_dict()
    weights = candidate.get_submodule(module).state_dict(prefix=f"{module}." if module else "")
    changes = []
    for name, weight in weights.items():
        if name in reference_weights and reference_weights[name].shape == weight.shape:
            differs = reference_weights[name].to(weight.dtype) != weight.cpu()
            if differs.any() and not (allows_halves and _is_rounded_from(weight, reference_weights[name])):
                changes.append(f"{name} differs in {int(differs.sum())} of {differs.numel()} values")
    return changes


def _shrinking_outliers(exact: Array) -> Array:
    """Factors that give the few largest values the size of the next ones.

    One huge activation would otherwise decide alone, and one honest run says little about one value.
    """
    sizes = magnitudes(exact)
    usual = float(np.quantile(sizes, 1 - _OUTLIERS))
    return np.asarray(usual / np.maximum(sizes, usual)) if usual else np.ones(())


class ModuleLocator:
    """Its methods note what they find in `found`."""

    def __init__(self, candidate: Decoder, exact: TorchDecoder, honest: HonestRun, factor: float) -> None:
        """A tensor may be off by `factor` times as much as the honest run's is."""
        self.candidate = candidate
        self.exact = exact
        self.honest = honest
        self.factor = factor

    def _is_off(self, got: Array, exact: Array, honest: Array) -> bool:
        shrinking = _shrinking_outliers(exact)
        got, exact, honest = got * shrinking, exact * shrinking, honest * shrinking
        noise = budget.distance(honest, exact, centred=False)
        size = budget.distance(np.zeros_like(exact), exact, centred=False)
        floor = dtypes.limits(self.honest.dtype).eps / 4
        noise = Distance(max(noise.rms, floor * size.rms), max(noise.largest, floor * size.largest))
        return budget.distance(got, exact, centred=False).over(noise) > self.factor

    def finds_a_module(self, found: Generation, encoded: Encoded, tokens: Sequence[int], cached: bool = False) -> bool:
        """Looks for the first module that is off. With `cached`, the tokens go in one at a time."""
        if not isinstance(self.candidate, TorchDecoder):
            return False
        prefix, sides = [*encoded.start, *tokens], (self.candidate, self.exact, self.honest)
        candidate, exact, honest = (_record(side, encoded, prefix, cached) for side in sides)
        for event, seen in candidate.items():
            is_comparable = all(
                event in run and run[event].sample.shape == seen.sample.shape for run in (exact, honest)
            )
            if is_comparable and self._is_off(seen.sample, exact[event].sample, honest[event].sample):
                model, reference = self.candidate.model, self.exact.model
                changes = _changed_weights(model, reference, seen.made_by)
                changes = changes or _changed_config(reference.config.to_dict(), model.config.to_dict())
                found.module = seen.made_by or type(model).__name__
                found.detail = "; ".join(changes[:2])
                return True
        return False

    def finds_a_changed_weight(self, found: Generation) -> bool:
        if not isinstance(self.candidate, TorchDecoder):
            return False
        changes = _changed_weights(self.candidate.model, self.exact.model, "", allows_halves=True)
        if changes:
            found.part, found.detail = WEIGHTS, changes[0]
        return bool(changes)

    def _part(self, encoded: Encoded) -> str:
        """Starts each run on the prompt. Returns the half that is off, or "" for a model without an encoder."""
        got, exact, honest = (side.begin(encoded) for side in (self.candidate, self.exact, self.honest))
        if got is None or exact is None or honest is None:
            return ""
        return "encoder" if got.shape != exact.shape or self._is_off(got, exact, honest) else "decoder"

    def locate(self, found: Generation, encoded: Encoded, tokens: Sequence[int], allowed: Distance) -> None:
        """Looks for where the error starts that makes the logits after `tokens` further off than `allowed`."""
        found.part = self._part(encoded)
        got, exact = (side.advance([*encoded.start, *tokens])[0] for side in (self.candidate, self.exact))
        is_right_in_one_pass = bool(tokens) and budget.distance(got, exact).over(allowed) <= 1
        found.path = "cached" if is_right_in_one_pass else "both"
        self.finds_a_module(found, encoded, tokens, cached=is_right_in_one_pass)


@dataclass(frozen=True)
class RopeFit:
    base: float
    error: float
    """The median step's error under this base."""
    gain: float
    """How many times smaller than under the reference's own base the error is, at the median step."""


def _logprob_errors(
    decoder: TorchDecoder, encoded: Encoded, tokens: Sequence[int], got: Sequence[Mapping[int, float]]
) -> Array:
    decoder.begin(encoded)
    rows = decoder.advance([*encoded.start, *tokens[:-1]], len(tokens))
    distances = [
        budget.distance(np.array(list(logprobs.values())), log_softmax(logits)[list(logprobs)], centred=False)
        for logits, logprobs in zip(rows, got)
        if logprobs
    ]
    return np.array([distance.rms + _LEAST_ERROR for distance in distances])


def best_rope_fit(
    exact: TorchDecoder,
    own_base: float,
    other_bases: Sequence[float],
    encoded: Encoded,
    tokens: Sequence[int],
    got: Sequence[Mapping[int, float]],
) -> RopeFit:
    """The base under which the exact run is nearest to the candidate's log-probabilities for these tokens.

    Converters and flags often lose the base of the rotary embeddings.
    """
    trial = TorchDecoder(with_weights(exact.model, {}))
    frequencies = {name: buffer for name, buffer in trial.model.named_buffers() if name.endswith(".inv_freq")}
    own_frequencies = {name: buffer.clone() for name, buffer in frequencies.items()}
    errors = {}
    for base in dict.fromkeys((own_base, *other_bases)):
        for name, buffer in frequencies.items():
            exponents = torch.arange(len(buffer)) / len(buffer)
            buffer.copy_(own_frequencies[name] * (own_base / base) ** exponents)
        errors[base] = _logprob_errors(trial, encoded, tokens[:_MOST_ROPE_STEPS], got)
    fits = [
        RopeFit(base, float(np.median(own)), float(np.median(errors[own_base] / own))) for base, own in errors.items()
    ]
    return max(fits, key=lambda fit: fit.gain)

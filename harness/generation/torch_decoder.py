"""A transformers model, fed token by token, a block at a time, or several prompts at once."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from transformers import Cache, PreTrainedModel
from transformers.utils import ModelOutput

from ..core.outcome import Failure
from ..core.tensor import Array
from ..core.verdicts import Verdict
from .rules import Encoded, Rules
from .steps import Decoder, TokenStep

_RECURRENT_LAYERS = ("linear_attention", "mamba", "conv", "hybrid")


def to_array(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32)))


class TorchDecoder(Decoder):
    def __init__(self, model: PreTrainedModel, device: str = "cpu") -> None:
        self.model = model.to(device).requires_grad_(False)
        self.device = device
        self.numerics: Callable[[], AbstractContextManager[None]] = nullcontext
        """Sets torch's global switches for one pass. The reference runs in the same process, and must not get them."""
        self.parameters = inspect.signature(model.forward).parameters
        layers = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
        self._is_recurrent = any(layer in _RECURRENT_LAYERS for layer in layers)
        self._encoded: Encoded | None = None
        self._context: dict[str, ModelOutput] = {}
        self._fed = 0
        self._cache: Cache | None = None

    def run(self, module: PreTrainedModel, given: Mapping[str, object]) -> ModelOutput:
        try:
            with self.numerics():
                return module(**given)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise Failure(Verdict.ERROR, f"{type(module).__name__} fails in {module.dtype}: {error}") from error

    def tensors(self, arrays: Mapping[str, Array]) -> dict[str, torch.Tensor]:
        """The arrays on the model's device, with the floats in its dtype."""
        tensors = {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}
        return {name: x.to(self.model.dtype) if x.is_floating_point() else x for name, x in tensors.items()}

    def logits_and_cache(
        self, inputs: Mapping[str, object], cache: Cache | None, rows: int
    ) -> tuple[Array, Cache | None]:
        """One pass of the model. The logits have the shape [batch, rows, vocabulary]."""
        given = {**inputs, "use_cache": True}
        if "logits_to_keep" in self.parameters:
            given["logits_to_keep"] = rows
        cache_name = "cache" if "cache" in self.parameters else "past_key_values"
        if cache is not None:
            given[cache_name] = cache
        result = self.run(self.model, given)
        return to_array(result.logits[:, -rows:]), result.get(cache_name)

    def forked(self) -> TorchDecoder:
        """A decoder that goes on from the same tokens, with a cache of its own."""
        fork = copy.copy(self)
        fork._cache = copy.deepcopy(self._cache)
        return fork

    def forget(self) -> None:
        """Makes the next prompt run the encoder even if it is the same."""
        self._encoded = None

    def begin(self, encoded: Encoded) -> Array | None:
        self._fed, self._cache = 0, None
        is_new, self._encoded = encoded is not self._encoded, encoded
        if not encoded.source:
            return None
        if is_new:
            self._context = {"encoder_outputs": self.run(self.model.get_encoder(), self.tensors(encoded.source))}
        return to_array(self._context["encoder_outputs"][0])

    def _pass(self, prefix: Sequence[int], rows: int) -> Array:
        assert self._encoded
        fed = torch.tensor([prefix if self._cache is None else prefix[self._fed :]], device=self.device)
        self._fed = len(prefix)
        given: dict[str, object] = {"decoder_input_ids" if self._context else "input_ids": fed, **self._context}
        if self._cache is None:
            given |= self.tensors(self._encoded.images)
        logits, self._cache = self.logits_and_cache(given, self._cache, rows)
        return np.asarray(logits[0])

    def advance(self, prefix: Sequence[int], rows: int = 1) -> Array:
        assert self._encoded
        if self._cache is not None and self._is_recurrent:
            # A recurrent layer, such as Mamba's, goes on from its state only by one token at a time.
            return np.concatenate([self._pass(prefix[: at + 1], 1) for at in range(self._fed, len(prefix))])[-rows:]
        start = len(self._encoded.start)
        if self._fed or not self._encoded.images or len(prefix) == start:
            return self._pass(prefix, rows)
        # The images' inputs have a place for each token of the start, and for no other.
        of_the_start = self._pass(prefix[:start], 1)
        of_the_rest = self._pass(prefix, min(rows, len(prefix) - start))
        return np.concatenate([of_the_start, of_the_rest])[-rows:]


def _padded(rows: Sequence[Sequence[int]], pad: int, on_the_left: bool) -> dict[str, Array]:
    width = max(map(len, rows))
    ids, mask = np.full((len(rows), width), pad), np.zeros((len(rows), width), np.int64)
    for number, row in enumerate(rows):
        place = slice(width - len(row), width) if on_the_left else slice(len(row))
        ids[number, place] = row
        mask[number, place] = 1
    return {"input_ids": ids, "attention_mask": mask}


def _from_the_encoder(decoder: TorchDecoder, batch: Sequence[Encoded], pad: int) -> dict[str, object]:
    if "input_ids" in batch[0].source:
        source = _padded([one.source["input_ids"][0].tolist() for one in batch], pad, on_the_left=False)
    else:
        source = {name: np.concatenate([one.source[name] for one in batch]) for name in batch[0].source}
    given = decoder.tensors(source)
    outputs = decoder.run(decoder.model.get_encoder(), given)
    return {"encoder_outputs": outputs, "attention_mask": given.get("attention_mask")}


def _decoder_inputs(decoder: TorchDecoder, prefixes: Sequence[Sequence[int]], fed: int, pad: int) -> dict[str, object]:
    """The inputs for the last `fed` tokens of each prefix."""
    padded = decoder.tensors(_padded(prefixes, pad, on_the_left=True))
    ids, mask = padded["input_ids"][:, -fed:], padded["attention_mask"]
    if decoder.model.config.is_encoder_decoder:
        return {"decoder_input_ids": ids}
    masks_only_what_is_fed = decoder.model.config.model_type in ("mamba", "falcon_mamba")
    given: dict[str, object] = {"input_ids": ids, "attention_mask": mask[:, -fed:] if masks_only_what_is_fed else mask}
    if "position_ids" in decoder.parameters:
        given["position_ids"] = torch.clamp(mask.cumsum(1) - 1, min=0)[:, -fed:]
    return given


def decode_batch(
    decoder: TorchDecoder, batch: Sequence[Encoded], rules: Rules, limit: int, pad: int
) -> list[list[TokenStep]]:
    """The steps of each prompt, padded as by transformers' `generate`. With an encoder, all starts have one length."""
    context = _from_the_encoder(decoder, batch, pad) if batch[0].source else {}
    scorers = [rules.scorer(encoded, limit) for encoded in batch]
    prefixes = [list(encoded.start) for encoded in batch]
    steps: list[list[TokenStep]] = [[] for _ in batch]
    running, cache = set(range(len(batch))), None
    for _ in range(limit):
        fed = max(map(len, prefixes)) if cache is None else 1
        logits, cache = decoder.logits_and_cache(_decoder_inputs(decoder, prefixes, fed, pad) | context, cache, 1)
        for row, prefix in enumerate(prefixes):
            token = pad
            if row in running:
                token = int(scorers[row](prefix, logits[row, 0]).argmax())
                steps[row].append(TokenStep(token, logits[row, 0]))
                if token in rules.end_tokens:
                    running.remove(row)
            prefix.append(token)
        if not running:
            break
    return steps

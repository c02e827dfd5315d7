"""A transformers model, fed token by token or a block at a time."""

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
from .rules import Encoded
from .steps import Decoder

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
        self._tokens: list[int] = []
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
        fork._tokens, fork._cache = list(self._tokens), copy.deepcopy(self._cache)
        return fork

    def forget(self) -> None:
        """Makes the next prompt run the encoder even if it is the same."""
        self._encoded = None

    def begin(self, encoded: Encoded) -> Array | None:
        self._tokens, self._cache = [], None
        is_new, self._encoded = encoded is not self._encoded, encoded
        if not encoded.source:
            return None
        if is_new:
            self._context = {"encoder_outputs": self.run(self.model.get_encoder(), self.tensors(encoded.source))}
        return to_array(self._context["encoder_outputs"][0])

    def _pass(self, tokens: Sequence[int], rows: int) -> Array:
        assert self._encoded
        self._tokens += tokens
        fed = torch.tensor([self._tokens if self._cache is None else tokens], device=self.device)
        given: dict[str, object] = {"decoder_input_ids" if self._context else "input_ids": fed, **self._context}
        if self._cache is None:
            given |= self.tensors(self._encoded.images)
        logits, self._cache = self.logits_and_cache(given, self._cache, rows)
        return np.asarray(logits[0])

    def advance(self, tokens: Sequence[int], rows: int = 1) -> Array:
        assert self._encoded
        if self._cache is not None and self._is_recurrent:
            # A recurrent layer, such as Mamba's, goes on from its state only by one token at a time.
            return np.concatenate([self._pass([token], 1) for token in tokens])[-rows:]
        start = len(self._encoded.start)
        if self._tokens or not self._encoded.images or len(tokens) == start:
            return self._pass(tokens, rows)
        # The images' inputs have a place for each token of the start, and for no other.
        of_the_start = self._pass(tokens[:start], 1)
        of_the_rest = self._pass(tokens[start:], min(rows, len(tokens) - start))
        return np.concatenate([of_the_start, of_the_rest])[-rows:]

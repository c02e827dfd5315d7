"""The reference model, beside a second run of it that shows how much honest rounding moves the logits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from transformers import PreTrainedModel

from .checkpoint import Checkpoint
from .torch_decoder import TorchDecoder


class Reference:
    def __init__(self, checkpoint: Checkpoint, added: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.rules = checkpoint.rules(added)
        self.rules.check(checkpoint.vocabulary, "the reference")
        self.missing: list[str] = []
        """The weights that the checkpoint lacks."""
        self._loaded: dict[tuple[str, str | None, str], PreTrainedModel] = {}

    @cached_property
    def in_float32(self) -> TorchDecoder:
        """The decoder whose text counts as the reference's."""
        return self.copy("float32")

    def copy(self, dtype: str, attention: str | None = None, device: str = "cpu") -> TorchDecoder:
        """A decoder with a cache of its own. Those that are loaded alike share their weights."""
        key = (dtype, attention, device)
        if key not in self._loaded:
            loaded = self.checkpoint.model(dtype, attention)
            model, missing = loaded.model, loaded.missing_weights
            self.missing = [name for name in missing if "pooler" not in name]
            if self._loaded:  # two draws of a missing weight would pass for rounding noise
                first = next(iter(self._loaded.values())).state_dict()
                model.load_state_dict({name: first[name] for name in missing}, strict=False)
            self._loaded[key] = model
        return TorchDecoder(self._loaded[key], device)

    def exact_and_honest(self, dtype: str) -> tuple[TorchDecoder, TorchDecoder]:
        """A decoder that is exact beside this dtype's rounding, and an honest one in the dtype."""
        in_float32 = self.in_float32
        if dtype == "float32":
            return self.copy("float64"), in_float32
        return in_float32, self.copy(dtype)

    def tokens(self, text: str) -> list[int]:
        return list(self.checkpoint.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def text(self, tokens: Sequence[int], special: bool = True) -> str:
        tokenizer = self.checkpoint.tokenizer
        known = [token for token in tokens if token < len(tokenizer)]
        return str(tokenizer.decode(known, skip_special_tokens=not special, clean_up_tokenization_spaces=False))

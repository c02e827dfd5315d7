"""A transformers model on several prompts at once, padded as its own `generate` pads them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..core.tensor import Array
from .rules import Encoded, Rules
from .steps import TokenStep
from .torch_decoder import TorchDecoder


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


def decode(
    decoder: TorchDecoder, batch: Sequence[Encoded], rules: Rules, limit: int, pad: int
) -> list[list[TokenStep]]:
    """The steps of each prompt. With an encoder, all the prompts must have starts of one length."""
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

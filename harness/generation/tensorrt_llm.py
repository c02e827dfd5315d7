"""TensorRT-LLM as the candidate. Its own sampler chooses the tokens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UsageError
from ..core.tensor import Array, Tensor
from ..running.chain import Chain
from ..running.session import Blueprint
from .candidates import FromCheckpoint, Request
from .prompts import Prompt
from .reference import Reference
from .rules import END, NOT_APPLIED, START, Encoded, Rules
from .steps import Step, Transcript

_PARAMETERS = {"repetition_penalty": "repetition_penalty", "no_repeat_ngram_size": "no_repeat_ngram_size"}
_PARAMETERS |= {"min_new_tokens": "min_tokens", "suppress_tokens": "bad_token_ids"}
_ROWS = 32
_WEIGHT_BYTES = 1 << 36
"""Loading passes the weights through host memory, and their size is not known here."""


def _expressible(rules: Rules) -> Rules:
    """The rules without the settings that SamplingParams has no place for. It bans only single tokens."""
    kept = {name: value for name, value in rules.settings.items() if name in (*_PARAMETERS, END, START, *NOT_APPLIED)}
    singles = [word for word in rules.settings.get("bad_words_ids", ()) if len(word) == 1]
    return Rules.of({**kept, "bad_words_ids": singles})


class InTensorRtLlm(FromCheckpoint):
    def __init__(self, request: Request, reference: Reference, prompts: Sequence[Prompt]) -> None:
        original = reference.checkpoint
        if original.takes_images:
            raise UsageError(
                "TensorRT-LLM's LLM class takes no vision encoder-decoder; give a --recording of its runner"
            )
        super().__init__(request.name, request, reference, prompts)
        assert self.rules
        self.rules = _expressible(self.rules)
        self.vocabulary = original.vocabulary
        self.dtype = request.dtype or "float16"
        self.notes = [*self.notes, f"tensorrt-llm is {request.target.backend.evidence.value}"]
        name = request.name or original.name
        given = {"model": str(Path(name).absolute()) if Path(name).exists() else name, "dtype": self.dtype}
        flags = {"trust_remote_code": original.trusted, "has_encoder": original.config.is_encoder_decoder}
        self.chain = Chain(request.target, request.limits)
        self._blueprint: Blueprint | None = Blueprint(
            self.dtype, [], [Tensor.of_bytes(json.dumps({**given, **flags}).encode())], {}, _WEIGHT_BYTES
        )

    def _ask(self, request: Mapping[str, Any]) -> Array:
        assert self.chain
        if self._blueprint:
            self.chain.build("text", self._blueprint)
            self._blueprint = None
        return np.asarray(self.chain.run("text", [np.frombuffer(json.dumps(request).encode(), np.uint8)], {}, 0)[0])

    def _steps(self, encoded: Encoded, rules: Rules, limit: int) -> Iterator[Step]:
        settings, ends = rules.settings, rules.end_tokens
        penalties = {parameter: settings[name] for name, parameter in _PARAMETERS.items() if name in settings}
        if words := settings.get("bad_words_ids"):
            penalties["bad_token_ids"] = [*penalties.get("bad_token_ids", ()), *(word[0] for word in words)]
        stops = {"end_id": ends[0], "stop_token_ids": ends[1:] or None} if ends else {"end_id": 0, "ignore_eos": True}
        prompt = encoded.inputs["input_ids"][0].tolist()
        tokens = self._ask({"prompt": prompt, "ends": {**stops, "max_tokens": limit}, "penalties": penalties}).tolist()
        for start in range(0, len(tokens), _ROWS):
            rows = self._ask({"rows": [start, start + _ROWS]})
            for number, token in enumerate(tokens[start : start + _ROWS]):
                yield Step(token, rows[number, : self.vocabulary] if rows.size else None)
        has_its_end = bool(tokens) and tokens[-1] in ends
        if ends and len(tokens) < limit and not has_its_end:  # some versions leave the end token out
            yield Step(ends[0], implied=True)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        assert self.rules
        return Transcript(self._steps(encoded, self.rules, limit), self.own_inputs(index))

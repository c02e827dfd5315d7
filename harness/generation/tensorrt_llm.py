"""TensorRT-LLM as the candidate. Its own sampler chooses the tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PretrainedConfig

from ..core import dtypes
from ..core.errors import UsageError
from ..core.tensor import Array, Tensor
from ..worker.chain import Chain
from ..worker.session import Blueprint
from .candidates import CandidateRequest, FromCheckpoint
from .checkpoint import Checkpoint, ModelKind
from .prompts import Prompt
from .reference import Reference
from .rules import END, INVISIBLE_IN_STEPS, Encoded, Rules
from .steps import TokenStep, Transcript

_PARAMETERS = {"repetition_penalty": "repetition_penalty", "no_repeat_ngram_size": "no_repeat_ngram_size"}
_PARAMETERS |= {"min_new_tokens": "min_tokens", "suppress_tokens": "bad_token_ids"}
_ROWS = 32
_WEIGHT_BYTES = 1 << 36
"""Loading passes the weights through host memory, and their size is not known here."""
START_SECONDS = 600.0
"""The `LLM` class takes one or two minutes to start even on a small model."""
_IGNORED_BY_PYTORCH = ("repetition_penalty", "no_repeat_ngram_size")
_VERSIONS_THAT_IGNORE_THEM = re.compile(r"1\.[012]\.")


def _expressible(rules: Rules) -> Rules:
    """The rules without the settings that SamplingParams has no place for. It bans only single tokens."""
    kept = {name: value for name, value in rules.settings.items() if name in (*_PARAMETERS, END, *INVISIBLE_IN_STEPS)}
    singles = [word for word in rules.settings.get("bad_words_ids", ()) if len(word) == 1]
    return Rules.of({**kept, "bad_words_ids": singles})


def _dtype_of(checkpoint: Checkpoint, asked: str | None) -> str:
    """TensorRT-LLM computes in the dtype that config.json names, whatever `LLM` is told."""
    written = PretrainedConfig.get_config_dict(checkpoint.name)[0]
    config = written.get("pretrained_config", written)  # where an engine keeps it
    saved = config.get("dtype") or config.get("torch_dtype")
    if saved not in dtypes.FLOATS:
        raise UsageError(f"TensorRT-LLM takes its dtype from config.json, and that of {checkpoint.name} names none")
    if asked not in (None, saved):
        raise UsageError(f"TensorRT-LLM runs {checkpoint.name} in its own {saved}; save a {asked} copy as --candidate")
    return str(saved)


class InTensorRtLlm(FromCheckpoint):
    def __init__(self, request: CandidateRequest, reference: Reference, prompts: Sequence[Prompt]) -> None:
        original = reference.checkpoint
        if original.kind in (ModelKind.IMAGE_TO_TEXT, ModelKind.WHISPER) or any(
            prompt.has_images for prompt in prompts
        ):
            raise UsageError("-b tensorrt-llm takes only text; give trtllm-serve as --server, or a --recording")
        super().__init__(request, reference, prompts)
        self.rules = _expressible(self.rules)
        self.vocabulary = original.vocabulary
        self.dtype = _dtype_of(self.checkpoint, request.dtype)
        self.notes = [*self.notes, f"tensorrt-llm is {request.target.backend.evidence.value}"]
        name = request.name or original.name
        given = {"model": str(Path(name).absolute()) if Path(name).exists() else name, "dtype": self.dtype}
        flags = {"trust_remote_code": original.trusted, "has_encoder": original.config.is_encoder_decoder}
        self.chain = Chain(request.target, request.limits)
        self._blueprint: Blueprint | None = Blueprint(
            self.dtype, [], [Tensor.of_bytes(json.dumps({**given, **flags}).encode())], {}, _WEIGHT_BYTES
        )

    def _note_ignored_settings(self) -> None:
        """A text that differs for this reason is a real finding, since the user's deployment ignores them too."""
        version = self.outcome().versions.get("tensorrt-llm", "")
        ignored = [name for name in _IGNORED_BY_PYTORCH if name in self.rules.settings]
        if ignored and _VERSIONS_THAT_IGNORE_THEM.match(version) and not self.checkpoint.has("rank0.engine"):
            self.notes = [*self.notes, f"the default sampler of TensorRT-LLM {version} ignores {' and '.join(ignored)}"]

    def _ask(self, request: Mapping[str, Any]) -> Array:
        assert self.chain
        if self._blueprint:
            self.chain.build("text", self._blueprint)
            self._blueprint = None
            self._note_ignored_settings()
        return np.asarray(self.chain.run("text", [np.frombuffer(json.dumps(request).encode(), np.uint8)], {}, 0)[0])

    def _steps(self, encoded: Encoded, limit: int) -> Iterator[TokenStep]:
        settings, ends = self.rules.settings, self.rules.end_tokens
        penalties = {parameter: settings[name] for name, parameter in _PARAMETERS.items() if name in settings}
        if words := settings.get("bad_words_ids"):
            penalties["bad_token_ids"] = [*penalties.get("bad_token_ids", ()), *(word[0] for word in words)]
        stops = {"end_id": ends[0], "stop_token_ids": ends[1:] or None} if ends else {"end_id": 0, "ignore_eos": True}
        prompt = encoded.inputs["input_ids"][0].tolist()
        tokens = self._ask({"prompt": prompt, "ends": {**stops, "max_tokens": limit}, "penalties": penalties}).tolist()
        for start in range(0, len(tokens), _ROWS):
            rows = self._ask({"rows": [start, start + _ROWS]})
            for number, token in enumerate(tokens[start : start + _ROWS]):
                yield TokenStep(token, rows[number, : self.vocabulary] if rows.size else None)
        has_its_end = bool(tokens) and tokens[-1] in ends
        if ends and len(tokens) < limit and not has_its_end:  # some versions leave the end token out
            yield TokenStep(ends[0], implied=True)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        return Transcript(self._steps(encoded, limit), self.own_inputs(index))

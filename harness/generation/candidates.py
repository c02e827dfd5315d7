"""The candidates that opdiff runs itself: a transformers model, an ONNX export, or TensorRT-LLM."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PretrainedConfig

from ..backends.torch import Torch
from ..backends.torch_cuda import TorchCuda, numerics
from ..core import dtypes
from ..core.errors import UsageError
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.tensor import Array, Tensor
from ..core.verdicts import Verdict
from ..worker.chain import Chain
from ..worker.process import Limits
from ..worker.session import Blueprint
from ..worker.target import Target
from . import encoding
from .checkpoint import Checkpoint, ModelKind
from .honest_run import with_weights
from .onnx_decoder import OnnxDecoder, PortRole, files_in
from .prompts import Prompt
from .reference import Reference
from .rules import END, INVISIBLE_IN_STEPS, Encoded, Rules
from .steps import Candidate, Storage, TokenStep, Transcript
from .torch_decoder import TorchDecoder, decode_batch
from .weights import Weights

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "spiece.model", "tokenizer.model")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_SAMPLING_PARAMS = {"repetition_penalty": "repetition_penalty", "no_repeat_ngram_size": "no_repeat_ngram_size"}
_SAMPLING_PARAMS |= {"min_new_tokens": "min_tokens", "suppress_tokens": "bad_token_ids"}
_ROWS = 32
_WEIGHT_BYTES = 1 << 36
"""TensorRT-LLM passes the weights through host memory, and their size is not known here."""
TENSORRT_LLM_START_SECONDS = 600.0
"""Its `LLM` class takes one or two minutes to start even on a small model."""
_IGNORED_BY_PYTORCH = ("repetition_penalty", "no_repeat_ngram_size")
_VERSIONS_THAT_IGNORE_THEM = re.compile(r"1\.[012]\.")


@dataclass(frozen=True)
class CandidateRequest:
    """What the user said about the candidate."""

    target: Target
    name: str | None
    dtype: str | None
    attention: str | None
    added: Mapping[str, Any]
    limits: Limits
    scratch: Path
    weights: Weights | None = None


def _check_that_they_match(candidate: Checkpoint, reference: Checkpoint) -> None:
    if candidate.config.is_encoder_decoder != reference.config.is_encoder_decoder:
        raise UsageError(f"one of {candidate.name} and {reference.name} has an encoder, and the other has none")
    if candidate.vocabulary != reference.vocabulary:
        sizes = f"{candidate.name} has {candidate.vocabulary} tokens, and {reference.name} has {reference.vocabulary}"
        raise UsageError(f"the vocabularies differ: {sizes}")
    if candidate is reference or not candidate.has(*_TOKENIZER_FILES):
        return
    candidate_ids = candidate.tokenizer.get_vocab()
    for token, number in reference.tokenizer.get_vocab().items():
        if candidate_ids.get(token, number) != number:
            ids = f"{token!r} is {candidate_ids[token]} in {candidate.name}, and {number} in {reference.name}"
            raise UsageError(f"the vocabularies differ: {ids}")


class FromCheckpoint(Candidate):
    """A candidate with its own settings and preprocessing where its folder has them, and otherwise the reference's."""

    rules: Rules

    def __init__(self, request: CandidateRequest, reference: Reference, prompts: Sequence[Prompt]) -> None:
        original = reference.checkpoint
        self.checkpoint = checkpoint = Checkpoint(request.name, original.trusted) if request.name else original
        self.prompts = prompts
        self.kind = original.kind
        self.label = request.target.label
        is_the_original = checkpoint is original
        preprocessor_files = (
            _TOKENIZER_FILES if self.kind in (ModelKind.DECODER, ModelKind.TEXT_TO_TEXT) else _PROCESSOR_FILES
        )
        self.preprocesses = not is_the_original and checkpoint.has(*preprocessor_files)
        # A TensorRT-LLM engine has a config.json too, in a form of its own.
        has_a_config = is_the_original or (checkpoint.has("config.json") and not checkpoint.has("rank0.engine"))
        if not has_a_config:
            checkpoint.config = original.config
        _check_that_they_match(checkpoint, original)
        has_rules = has_a_config or checkpoint.has("generation_config.json")
        self.rules = (checkpoint if has_rules else original).rules(request.added)
        self.rules.check(original.vocabulary, "the candidate")
        self.notes = [] if has_rules else ["the candidate has no generation config, so it gets that of the reference"]

    def _steps(self, encoded: Encoded, limit: int) -> Iterator[TokenStep]:
        assert self.decoder
        return self.decoder.decode(encoded, self.rules, limit)

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        own_inputs = encoding.inputs_of(self.checkpoint, self.prompts[index], self.kind) if self.preprocesses else {}
        return Transcript(self._steps(encoded, limit), own_inputs)


class InTorch(FromCheckpoint):
    def __init__(self, request: CandidateRequest, reference: Reference, prompts: Sequence[Prompt]) -> None:
        super().__init__(request, reference, prompts)
        backend, options = request.target.backend, request.target.options
        assert issubclass(backend, Torch)
        self.device = backend.device
        if self.device == "cuda" and not torch.cuda.is_available():
            raise Failure(Verdict.UNAVAILABLE, "torch finds no CUDA device")
        self.attention = request.attention
        saved_dtype = self.checkpoint.saved_dtype
        is_saved_in_half = bool(request.name) and saved_dtype in dtypes.HALVES
        self.dtype = request.dtype or (saved_dtype if is_saved_in_half else "float32")
        if request.name:
            decoder = TorchDecoder(self.checkpoint.model(self.dtype, request.attention), self.device)
        elif request.weights:
            self.is_only_weights = True
            model = reference.copy(self.dtype, request.attention).model
            tensors = {name: tensor.to(model.dtype) for name, tensor in request.weights.tensors.items()}
            decoder = TorchDecoder(with_weights(model, tensors), self.device)
        else:
            decoder = reference.copy(self.dtype, request.attention, self.device)
        self.decoder: TorchDecoder = decoder
        self.pad = reference.checkpoint.tokenizer.pad_token_id or 0
        if issubclass(backend, TorchCuda):
            decoder.numerics = partial(numerics, options)
            if options["tf32"] == "on" and self.dtype == "float32":
                self.notes = [*self.notes, "TF32 has the digits of float16, and the budget is only that of float32"]

    def batch_transcripts(self, batch: Mapping[int, Encoded], limit: int) -> list[Transcript]:
        steps = decode_batch(self.decoder, list(batch.values()), self.rules, limit, self.pad)
        return [Transcript(iter(of_a_prompt)) for of_a_prompt in steps]

    def outcome(self) -> Outcome:
        versions = {name: version(name) for name in ("torch", "transformers")}
        return Outcome(nodes=[PlacedNode("the model", "", self.device, self.dtype)], versions=versions)


class OnnxExport(FromCheckpoint):
    def __init__(self, request: CandidateRequest, reference: Reference, prompts: Sequence[Prompt]) -> None:
        if not request.name or not Path(request.name).exists():
            raise UsageError(f"{request.target.label} needs --candidate with the folder of an ONNX export")
        if any(prompt.has_images for prompt in prompts) and reference.kind is ModelKind.DECODER_WITH_IMAGES:
            raise UsageError("opdiff cannot drive the export of a chat model with images; give a --server for it")
        path = Path(request.name)
        files = files_in(path, reference.checkpoint.config.is_encoder_decoder)
        folder = files[PortRole.FIRST].parent
        if folder.name == "onnx" and not (folder / "config.json").exists():
            folder = folder.parent
        super().__init__(replace(request, name=str(folder.absolute())), reference, prompts)
        self.chain = Chain(request.target, request.limits)
        self.decoder = decoder = OnnxDecoder(files, self.chain, None if request.target.command else request.scratch)
        self.files = [file for model in decoder.models.values() for file in model.files]
        self.dtype = request.dtype or decoder.dtype
        if decoder.bits:
            self.storage = Storage(decoder.bits)


def _expressible(rules: Rules) -> Rules:
    """The rules without the settings that SamplingParams has no place for. It bans only single tokens."""
    names = (*_SAMPLING_PARAMS, END, *INVISIBLE_IN_STEPS)
    kept = {name: value for name, value in rules.settings.items() if name in names}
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
    """TensorRT-LLM's own sampler chooses the tokens."""

    def __init__(self, request: CandidateRequest, reference: Reference, prompts: Sequence[Prompt]) -> None:
        original = reference.checkpoint
        has_images = any(prompt.has_images for prompt in prompts)
        if has_images or original.kind in (ModelKind.IMAGE_TO_TEXT, ModelKind.WHISPER):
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
        penalties = {parameter: settings[name] for name, parameter in _SAMPLING_PARAMS.items() if name in settings}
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

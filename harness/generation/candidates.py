"""The candidates that opdiff drives token by token: a transformers model, or an ONNX export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ..backends.torch import Torch
from ..backends.torch_cuda import TorchCuda, numerics
from ..core import dtypes
from ..core.errors import UsageError
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.tensor import Array
from ..core.verdicts import Verdict
from ..worker.chain import Chain
from ..worker.process import Limits
from ..worker.target import Target
from . import encoding
from .checkpoint import Checkpoint, ModelKind
from .honest_run import with_weights
from .onnx_decoder import OnnxDecoder, PortRole, files_in
from .prompts import Prompt
from .reference import Reference
from .rules import Encoded, Rules
from .steps import Candidate, Storage, Transcript
from .torch_decoder import TorchDecoder, decode_batch
from .weights import Weights

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "spiece.model", "tokenizer.model")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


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
    chain: Chain | None = None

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

    def outcome(self) -> Outcome:
        return self.chain.outcome() if self.chain else Outcome()

    def close(self) -> None:
        if self.chain:
            self.chain.close()

    def own_inputs(self, index: int) -> dict[str, Array]:
        return encoding.inputs_of(self.checkpoint, self.prompts[index], self.kind) if self.preprocesses else {}

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        assert self.decoder
        return Transcript(self.decoder.decode(encoded, self.rules, limit), self.own_inputs(index))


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

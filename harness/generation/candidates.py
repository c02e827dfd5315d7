"""The candidates that opdiff drives token by token: a transformers model, or an ONNX export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ..core.errors import UsageError
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.verdicts import Verdict
from ..planning.targets import Target
from ..running.chain import Chain
from ..running.process import Limits
from .checkpoint import Checkpoint
from .onnx_decoder import OnnxDecoder, files_in
from .prompts import Prompt
from .reference import Reference
from .rules import Encoded
from .steps import Candidate, Transcript
from .torch_decoder import TorchDecoder

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "spiece.model", "tokenizer.model")


@dataclass(frozen=True)
class Request:
    """What the user said about the candidate."""

    target: Target
    name: str | None
    dtype: str | None
    attention: str | None
    added: Mapping[str, Any]
    limits: Limits
    scratch: Path


class FromCheckpoint(Candidate):
    """It has its own settings and preprocessing where its folder has them, and otherwise the reference's."""

    chain: Chain | None = None

    def __init__(self, name: str | None, request: Request, reference: Reference, prompts: Sequence[Prompt]) -> None:
        ours = reference.checkpoint
        self.checkpoint = own = Checkpoint(name, ours.trusted) if name else ours
        self.prompts, self.takes_images, self.label = prompts, ours.takes_images, request.target.label
        files = ("preprocessor_config.json", "processor_config.json") if ours.takes_images else _TOKENIZER_FILES
        self.preprocesses = own is not ours and own.has(*files)
        is_configured = own is ours or (own.has("config.json") and not own.has("rank0.engine"))
        if not is_configured:
            own.config = ours.config
        if own.config.is_encoder_decoder != ours.config.is_encoder_decoder:
            raise UsageError(f"one of {own.name} and {ours.name} has an encoder, and the other has none")
        if own.vocabulary != ours.vocabulary:
            sizes = f"{own.name} has {own.vocabulary} tokens, and {ours.name} has {ours.vocabulary}"
            raise UsageError(f"the vocabularies differ: {sizes}")
        if own is not ours and own.has(*_TOKENIZER_FILES):
            theirs = own.tokenizer.get_vocab()
            for token, number in ours.tokenizer.get_vocab().items():
                if theirs.get(token, number) != number:
                    ids = f"{token!r} is {theirs[token]} in {own.name}, and {number} in {ours.name}"
                    raise UsageError(f"the vocabularies differ: {ids}")
        has_rules = is_configured or own.has("generation_config.json")
        self.rules = (own if has_rules else ours).rules(request.added)
        self.rules.check(ours.vocabulary, "the candidate")
        self.notes = [] if has_rules else ["the candidate has no generation config, so it gets that of the reference"]

    def outcome(self) -> Outcome:
        return self.chain.outcome() if self.chain else Outcome()

    def close(self) -> None:
        if self.chain:
            self.chain.close()

    def own_inputs(self, index: int) -> dict[str, Any]:
        return self.checkpoint.source(self.prompts[index], self.takes_images) if self.preprocesses else {}

    def transcript(self, index: int, encoded: Encoded, limit: int) -> Transcript:
        assert self.decoder and self.rules
        return Transcript(self.decoder.decode(encoded, self.rules, limit), self.own_inputs(index))


class InTorch(FromCheckpoint):
    def __init__(self, request: Request, reference: Reference, prompts: Sequence[Prompt]) -> None:
        super().__init__(request.name, request, reference, prompts)
        self.device = "cuda" if request.target.backend.name == "torch-cuda" else "cpu"
        if self.device == "cuda" and not torch.cuda.is_available():
            raise Failure(Verdict.UNAVAILABLE, "torch finds no CUDA device")
        self.is_another_checkpoint = bool(request.name)
        saved = str(self.checkpoint.config.dtype).removeprefix("torch.")
        self.dtype = request.dtype or (saved if request.name and saved in ("float16", "bfloat16") else "float32")
        if request.name:
            self.decoder = TorchDecoder(self.checkpoint.model(self.dtype, request.attention)[0], self.device)
        else:
            self.decoder = reference.copy(self.dtype, request.attention, self.device)

    def outcome(self) -> Outcome:
        versions = {name: version(name) for name in ("torch", "transformers")}
        return Outcome(nodes=[PlacedNode("the model", "", self.device, self.dtype)], versions=versions)


class Exported(FromCheckpoint):
    def __init__(self, request: Request, reference: Reference, prompts: Sequence[Prompt]) -> None:
        if not request.name or not Path(request.name).exists():
            raise UsageError(f"{request.target.label} needs --candidate with the folder of an ONNX export")
        path = Path(request.name)
        files = files_in(path, reference.checkpoint.config.is_encoder_decoder)
        folder = files["first"].parent
        in_subfolder = folder.name == "onnx" and not (folder / "config.json").exists()
        super().__init__(str((folder.parent if in_subfolder else folder).absolute()), request, reference, prompts)
        self.chain = Chain(request.target, request.limits)
        self.decoder = decoder = OnnxDecoder(files, self.chain, None if request.target.command else request.scratch)
        self.files = [file for model in decoder.models.values() for file in model.files]
        self.dtype = request.dtype or decoder.dtype
        if decoder.is_quantized:
            self.notes = [*self.notes, f"the export is quantized, and the budget is only that of {self.dtype}"]

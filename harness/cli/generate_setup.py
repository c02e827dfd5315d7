"""The comparison that the arguments of `opdiff generate` describe."""

from __future__ import annotations

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path

from ..backends.onnxruntime import OnnxRuntime
from ..backends.tensorrt import TensorRt, TensorRtDla
from ..backends.tensorrt_llm import TensorRtLlm
from ..core.errors import UsageError
from ..core.outcome import Failure
from ..core.tolerance import GenerationLimits
from ..generation import encoding, rules, weights
from ..generation.candidates import TENSORRT_LLM_START_SECONDS, CandidateRequest, InTensorRtLlm, InTorch, OnnxExport
from ..generation.checkpoint import Checkpoint, ModelKind
from ..generation.prompts import Prompt
from ..generation.recording import RecordedSteps
from ..generation.reference import Reference
from ..generation.serving import asking, reply_log
from ..generation.serving.client import CHAT, Address, Client
from ..generation.serving.reply_log import Heading, ReplyLog
from ..generation.serving.server_candidate import ServerCandidate
from ..generation.steps import Candidate, Storage
from ..generation.walk import TeacherForcing
from ..generation.weights import Weights
from ..ops import targets
from ..reports.files import replacing
from ..worker.target import Target
from . import common

_NEW_TOKENS = 64
_SAME_SIZE = 0.01
"""How far a server's size for a weight may be from a file's, if it runs that file."""
_NO_BATCH = "--batch takes a --server, or a transformers model on anything but chats with images"


def _save(log: ReplyLog, path: Path | None) -> Path:
    """Without a path, it makes a new file in the working folder."""
    if path is None:
        with tempfile.NamedTemporaryFile(dir=".", prefix="replies-", suffix=".jsonl", delete=False) as new:
            path = Path(Path(new.name).name)
    with replacing(path) as file:
        file.write(log.as_text())
    return path


@contextmanager
def _keeping(log: ReplyLog, path: Path | None) -> Iterator[None]:
    """Saves a server's replies: on request, and whenever a run ends early."""
    try:
        yield
    except BaseException as error:
        if not log.lines:
            raise
        where = f"what was received is in {_save(log, path)}, for --recording"
        if isinstance(error, Failure):
            raise Failure(error.verdict, f"{error.message}; {where}", error.own_fault) from None
        if isinstance(error, UsageError):
            raise UsageError(f"{error}; {where}") from None
        print(f"opdiff: {where}", file=sys.stderr)
        raise
    if path:
        _save(log, path)


def target_of(arguments: Namespace) -> Target:
    path = Path(arguments.candidate or "")
    has_graphs = path.suffix == ".onnx" or any([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    is_export = arguments.candidate and has_graphs and not any([*path.glob("*.safetensors"), *path.glob("*.bin")])
    written = arguments.target or ("onnxruntime" if is_export else "torch")
    settings = common.settings_from(arguments, dtypes=(), backends=[written], runs_project_code=False)
    return targets.parse(written, settings.catalog)


def _quantized_candidate(arguments: Namespace) -> str | None:
    """The candidate's name, if it is a checkpoint that brings quantized weights."""
    name = arguments.candidate
    if not name or arguments.bits or Path(name).is_file():
        return None
    checkpoint = Checkpoint(name, arguments.trust_remote_code)
    is_a_checkpoint = checkpoint.has("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    return str(name) if is_a_checkpoint and checkpoint.has("config.json") and checkpoint.quantization else None


class Setup:
    """Each kind of candidate has a method that makes it, and that sets whatever else it decides."""

    def __init__(
        self, arguments: Namespace, prompts: Sequence[Prompt], limits: GenerationLimits, cleanup: ExitStack
    ) -> None:
        """`cleanup` gets what must be done when the comparison ends."""
        self.arguments = arguments
        self.limits = limits
        self.cleanup = cleanup
        self.address = Address.of(arguments.server) if arguments.server else None
        are_chats = arguments.chat or (self.address and self.address.endpoint == CHAT)
        self.prompts = [prompt.as_chat() for prompt in prompts] if are_chats else prompts
        settings = rules.parse(arguments.set, "--set")
        self.candidate_settings = rules.parse(arguments.candidate_set, "--candidate-set")
        self.reference = Reference(Checkpoint(arguments.reference, arguments.trust_remote_code), settings)
        self.max_new_tokens = arguments.max_new_tokens or _NEW_TOKENS
        self.also_batched = arguments.batch
        self.weights: Weights | None = None

    def _load_weights(self, name: str | None, served: Storage | None = None) -> None:
        """They must have the size that a server states for its own."""
        if not name:
            return
        original = self.reference.in_float32.model
        with redirect_stderr(StringIO()):  # transformers' reader of GGUF files draws a bar, whatever it is told
            self.weights = given = weights.load(name, self.reference.checkpoint, original, self.limits)
        if served and given.storage:
            on_the_server, in_the_file = served.bits_per_weight, given.storage.bits_per_weight
            if abs(on_the_server / in_the_file - 1) > _SAME_SIZE:
                sizes = f"{on_the_server:.3g} bits a weight, and {given.name} has {in_the_file:.3g}"
                raise UsageError(f"--weights is not the file that the server runs: that has {sizes}")

    @property
    def _dtype(self) -> str | None:
        """The candidate's dtype, if the user or its weights say it."""
        return self.arguments.dtype or (self.weights.dtype if self.weights else None)

    def _server(self, address: Address) -> Candidate:
        arguments, kind = self.arguments, self.reference.kind
        if kind is ModelKind.IMAGE_TO_TEXT:
            raise UsageError("OpenAI's API has no request for a vision encoder-decoder; give a --recording")
        client = Client(address, arguments.timeout)
        model = asking.served_model(client, arguments.server_model, arguments.reference)
        self._load_weights(arguments.weights, model.stated_storage)
        heading = Heading(model, self.max_new_tokens, len(self.prompts), arguments.batch)
        asker = asking.Asker(client, heading, self.candidate_settings, transcribes=kind is ModelKind.WHISPER)
        self.cleanup.enter_context(_keeping(asker.log, arguments.record))
        with common.progress(len(self.prompts)) as report_progress:
            asker.one_by_one(self.prompts, report_progress)
        if arguments.batch:
            asker.all_at_once(self.prompts)
        return ServerCandidate(asker.log, self.reference, self._dtype)

    def _saved_replies(self, path: Path) -> Candidate:
        if self.candidate_settings:
            raise UsageError("--candidate-set has no effect on saved replies; --set tells the reference what they had")
        log = reply_log.read(path)
        self.prompts = self.prompts[: log.answered(len(self.prompts), str(path))]
        if self.arguments.batch and not (log.heading and log.heading.has_a_batch):
            raise UsageError(f"{path} has no replies in a batch; record the server with --batch")
        self.also_batched = log.has_a_whole_batch
        self._load_weights(self.arguments.weights, log.model.stated_storage)
        candidate = ServerCandidate(log, self.reference, self._dtype)
        candidate.why_not_judged = log.what_is_missing(str(path)) or candidate.why_not_judged
        own_limit = log.heading.max_new_tokens if log.heading else candidate.longest()
        self.max_new_tokens = self.arguments.max_new_tokens or own_limit
        return candidate

    def _recording(self, path: Path) -> Candidate:
        if reply_log.holds_replies(path):
            return self._saved_replies(path)
        if self.arguments.batch:
            raise UsageError(_NO_BATCH)
        checkpoint = self.reference.checkpoint
        told = checkpoint.rules(self.candidate_settings) if self.candidate_settings else None
        if told:
            told.check(checkpoint.vocabulary, "the candidate")
        self._load_weights(self.arguments.weights)
        recording = RecordedSteps(path, self.prompts, self.reference, self._dtype or "float32", told)
        if not self._dtype:
            recording.notes = [*recording.notes, "the engine counts as float32; -d gives its dtype"]
        self.max_new_tokens = self.arguments.max_new_tokens or recording.longest()
        return recording

    def _driven(self) -> Candidate:
        arguments, target = self.arguments, target_of(self.arguments)
        self._load_weights(arguments.weights or _quantized_candidate(arguments))
        request = CandidateRequest(
            target=target,
            name=arguments.candidate,
            dtype=arguments.dtype,
            attention=arguments.attention,
            added=self.candidate_settings,
            limits=common.limits_from(arguments),
            scratch=Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opdiff-"))),
            weights=self.weights,
        )
        is_in_torch = target.backend.name in ("torch", "torch-cuda") and not target.command
        is_a_chat_model = self.reference.kind is ModelKind.DECODER_WITH_IMAGES
        has_chats_with_images = is_a_chat_model and any(prompt.has_images for prompt in self.prompts)
        if arguments.batch and (has_chats_with_images or not is_in_torch):
            raise UsageError(_NO_BATCH)
        if is_in_torch:
            if unused := sorted({"--timeout", "--memory-limit"} & arguments.given):
                raise UsageError(
                    f"{unused[0]} has no effect here, since transformers runs the candidate in this process"
                )
            return InTorch(request, self.reference, self.prompts)
        if arguments.attention:
            raise UsageError(
                "--attention chooses among transformers' implementations, so it needs -b torch or torch-cuda"
            )
        if issubclass(target.backend, TensorRtLlm):
            if "--timeout" not in arguments.given:
                request = replace(request, limits=replace(request.limits, seconds=TENSORRT_LLM_START_SECONDS))
            return InTensorRtLlm(request, self.reference, self.prompts)
        is_tensorrt = issubclass(target.backend, TensorRt) and not issubclass(target.backend, TensorRtDla)
        runs_onnx_in_tensorrt = is_tensorrt and target.format == "onnx"
        if (issubclass(target.backend, OnnxRuntime) and not target.backend.converter) or runs_onnx_in_tensorrt:
            return OnnxExport(request, self.reference, self.prompts)
        raise UsageError(
            f"opdiff generate cannot drive {target.label}: it takes torch or torch-cuda on this machine, the "
            "onnxruntime backends, tensorrt and tensorrt-llm, and a --server or a --recording of any other engine"
        )

    def walker(self) -> TeacherForcing:
        arguments, reference = self.arguments, self.reference
        room = 1 if arguments.recording and not arguments.max_new_tokens else self.max_new_tokens
        for prompt in self.prompts:  # refuses a bad one before any weights are loaded
            encoding.encode(reference.checkpoint, prompt, reference.rules, room)
        if self.address:
            candidate = self._server(self.address)
        else:
            candidate = self._recording(arguments.recording) if arguments.recording else self._driven()
        if candidate.chain:
            self.cleanup.callback(candidate.chain.close)
        common.check_reports(arguments, candidate.files)
        storage = candidate.storage
        if arguments.bits:
            storage = Storage(arguments.bits, is_gguf=bool(storage and storage.is_gguf))
        if not self.weights and storage and storage.is_quantized:
            self.weights = weights.guess(storage, reference.in_float32.model)
        return TeacherForcing(
            reference, candidate, self.weights, self.prompts, self.max_new_tokens, self.limits, self.also_batched
        )

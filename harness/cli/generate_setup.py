"""The comparison that the arguments of `opdiff generate` describe."""

from __future__ import annotations

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from typing import Any

from ..backends.onnxruntime import OnnxRuntime
from ..backends.tensorrt import TensorRt, TensorRtDla
from ..backends.tensorrt_llm import TensorRtLlm
from ..core.errors import UsageError
from ..core.outcome import Failure
from ..core.tolerance import GenerationLimits
from ..generation import encoding, rules, weights
from ..generation.candidates import TENSORRT_LLM_START_SECONDS, CandidateRequest, InTensorRtLlm, InTorch, OnnxExport
from ..generation.checkpoint import Checkpoint, ModelKind
from ..generation.comparison import TextComparison
from ..generation.prompts import Prompt
from ..generation.recording import RecordedSteps
from ..generation.reference import Reference
from ..generation.serving import asking, reply_log
from ..generation.serving.client import CHAT, Address, Client
from ..generation.serving.reply_log import Heading, ReplyLog
from ..generation.serving.served_model import ServedModel
from ..generation.serving.server_candidate import ServerCandidate
from ..generation.steps import Candidate, Storage
from ..generation.weights import Weights
from ..ops import targets
from ..reports.files import replacing
from ..worker.target import Target
from . import common

_NEW_TOKENS = 64
_SAME_SIZE = 0.01
"""How far a server's size for a weight may be from a file's, if it runs that file."""
_NO_BATCH = "--batch takes a --server, or a transformers model on anything but chats with images"


@dataclass(frozen=True)
class _Job:
    """All that a comparison needs but its candidate."""

    arguments: Namespace
    reference: Reference
    prompts: Sequence[Prompt]
    candidate_settings: Mapping[str, Any]
    limits: GenerationLimits
    cleanup: ExitStack
    """What must be done when the comparison ends."""

    @property
    def max_new_tokens(self) -> int:
        return int(self.arguments.max_new_tokens or _NEW_TOKENS)

    def weights(self, name: str | None) -> Weights | None:
        if not name:
            return None
        original = self.reference.in_float32.model
        with redirect_stderr(StringIO()):  # transformers' reader of GGUF files draws a bar, whatever it is told
            return weights.load(name, self.reference.checkpoint, original, self.limits)

    def dtype(self, given: Weights | None) -> str | None:
        """The candidate's dtype, if the user or its weights say it."""
        return self.arguments.dtype or (given.dtype if given else None)

    def _guessed_weights(self, storage: Storage | None) -> Weights | None:
        if self.arguments.bits:
            storage = Storage(self.arguments.bits, is_gguf=bool(storage and storage.is_gguf))
        return weights.guess(storage, self.reference.in_float32.model) if storage and storage.is_quantized else None

    def comparison(self, candidate: Candidate, given: Weights | None) -> TextComparison:
        common.check_reports(self.arguments, candidate.files)
        own = given or self._guessed_weights(candidate.storage)
        also_batched = self.arguments.batch
        return TextComparison(
            self.reference, candidate, own, self.prompts, self.max_new_tokens, self.limits, also_batched
        )


def _served_weights(job: _Job, model: ServedModel) -> Weights | None:
    """The weights of --weights, which must have the size that the server states for its own."""
    given = job.weights(job.arguments.weights)
    if not (given and given.storage and model.stated_storage):
        return given
    served, in_the_file = model.stated_storage.bits_per_weight, given.storage.bits_per_weight
    if abs(served / in_the_file - 1) > _SAME_SIZE:
        sizes = f"{served:.3g} bits a weight, and {given.name} has {in_the_file:.3g}"
        raise UsageError(f"--weights is not the file that the server runs: that has {sizes}")
    return given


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


def _with_a_server(job: _Job, address: Address) -> TextComparison:
    arguments, kind = job.arguments, job.reference.kind
    if kind is ModelKind.IMAGE_TO_TEXT:
        raise UsageError("OpenAI's API has no request for a vision encoder-decoder; give a --recording")
    client = Client(address, arguments.timeout)
    model = asking.served_model(client, arguments.server_model, arguments.reference)
    given = _served_weights(job, model)
    heading = Heading(model, job.max_new_tokens, len(job.prompts), arguments.batch)
    asker = asking.Asker(client, heading, job.candidate_settings, transcribes=kind is ModelKind.WHISPER)
    job.cleanup.enter_context(_keeping(asker.log, arguments.record))
    with common.progress(len(job.prompts)) as report_progress:
        asker.one_by_one(job.prompts, report_progress)
    if arguments.batch:
        asker.all_at_once(job.prompts)
    return job.comparison(ServerCandidate(asker.log, job.reference, job.dtype(given)), given)


def _with_saved_replies(job: _Job, path: Path) -> TextComparison:
    if job.candidate_settings:
        raise UsageError("--candidate-set has no effect on saved replies; --set tells the reference what they had")
    log = reply_log.read(path)
    answered = job.prompts[: log.answered(len(job.prompts), str(path))]
    if job.arguments.batch and not (log.heading and log.heading.has_a_batch):
        raise UsageError(f"{path} has no replies in a batch; record the server with --batch")
    given = _served_weights(job, log.model)
    candidate = ServerCandidate(log, job.reference, job.dtype(given))
    candidate.why_not_judged = log.what_is_missing(str(path)) or candidate.why_not_judged
    own_limit = log.heading.max_new_tokens if log.heading else candidate.longest()
    return replace(
        job.comparison(candidate, given),
        prompts=answered,
        max_new_tokens=job.arguments.max_new_tokens or own_limit,
        also_batched=log.has_a_whole_batch,
    )


def _with_a_recording(job: _Job, path: Path) -> TextComparison:
    if job.arguments.batch:
        raise UsageError(_NO_BATCH)
    checkpoint = job.reference.checkpoint
    told = checkpoint.rules(job.candidate_settings) if job.candidate_settings else None
    if told:
        told.check(checkpoint.vocabulary, "the candidate")
    given = job.weights(job.arguments.weights)
    recording = RecordedSteps(path, job.prompts, job.reference, job.dtype(given) or "float32", told)
    if not job.dtype(given):
        recording.notes = [*recording.notes, "the engine counts as float32; -d gives its dtype"]
    return replace(job.comparison(recording, given), max_new_tokens=job.arguments.max_new_tokens or recording.longest())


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


def _driven(job: _Job, request: CandidateRequest) -> Candidate:
    arguments, target = job.arguments, request.target
    is_in_torch = target.backend.name in ("torch", "torch-cuda") and not target.command
    is_a_chat_model = job.reference.kind is ModelKind.DECODER_WITH_IMAGES
    has_chats_with_images = is_a_chat_model and any(prompt.has_images for prompt in job.prompts)
    if arguments.batch and (has_chats_with_images or not is_in_torch):
        raise UsageError(_NO_BATCH)
    if is_in_torch:
        if unused := sorted({"--timeout", "--memory-limit"} & arguments.given):
            raise UsageError(f"{unused[0]} has no effect here, since transformers runs the candidate in this process")
        return InTorch(request, job.reference, job.prompts)
    if arguments.attention:
        raise UsageError("--attention chooses among transformers' implementations, so it needs -b torch or torch-cuda")
    if issubclass(target.backend, TensorRtLlm):
        if "--timeout" not in arguments.given:
            request = replace(request, limits=replace(request.limits, seconds=TENSORRT_LLM_START_SECONDS))
        return InTensorRtLlm(request, job.reference, job.prompts)
    is_tensorrt = issubclass(target.backend, TensorRt) and not issubclass(target.backend, TensorRtDla)
    runs_onnx_in_tensorrt = is_tensorrt and target.format == "onnx"
    if (issubclass(target.backend, OnnxRuntime) and not target.backend.converter) or runs_onnx_in_tensorrt:
        return OnnxExport(request, job.reference, job.prompts)
    raise UsageError(
        f"opdiff generate cannot drive {target.label}: it takes torch or torch-cuda on this machine, the onnxruntime "
        "backends, tensorrt and tensorrt-llm, and a --server or a --recording of any other engine"
    )


def _with_a_backend(job: _Job) -> TextComparison:
    arguments = job.arguments
    request = CandidateRequest(
        target=target_of(arguments),
        name=arguments.candidate,
        dtype=arguments.dtype,
        attention=arguments.attention,
        added=job.candidate_settings,
        limits=common.limits_from(arguments),
        scratch=Path(job.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opdiff-"))),
        weights=job.weights(arguments.weights or _quantized_candidate(arguments)),
    )
    return job.comparison(job.cleanup.enter_context(closing(_driven(job, request))), request.weights)


def of(arguments: Namespace, prompts: Sequence[Prompt], limits: GenerationLimits, cleanup: ExitStack) -> TextComparison:
    address = Address.of(arguments.server) if arguments.server else None
    if arguments.chat or (address and address.endpoint == CHAT):
        prompts = [prompt.as_chat() for prompt in prompts]
    settings = rules.parse(arguments.set, "--set")
    candidate_settings = rules.parse(arguments.candidate_set, "--candidate-set")
    reference = Reference(Checkpoint(arguments.reference, arguments.trust_remote_code), settings)
    job = _Job(arguments, reference, prompts, candidate_settings, limits, cleanup)
    room = 1 if arguments.recording and not arguments.max_new_tokens else job.max_new_tokens
    for prompt in prompts:  # refuses a bad one before any weights are loaded
        encoding.encode(reference.checkpoint, prompt, reference.rules, room)
    if address:
        return _with_a_server(job, address)
    if arguments.recording and reply_log.holds_replies(arguments.recording):
        return _with_saved_replies(job, arguments.recording)
    return _with_a_recording(job, arguments.recording) if arguments.recording else _with_a_backend(job)

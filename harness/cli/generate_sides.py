"""The reference and the candidate that the arguments of `opdiff generate` describe."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path

from ..backends.onnxruntime import OnnxRuntime
from ..backends.tensorrt import TensorRt, TensorRtDla
from ..backends.tensorrt_llm import TensorRtLlm
from ..core.errors import UsageError
from ..core.generation_details import Generation
from ..core.outcome import Failure, Outcome
from ..core.tolerance import GenerationLimits
from ..generation import candidates, encoding, rules, weights
from ..generation.checkpoint import Checkpoint
from ..generation.comparison import Comparison
from ..generation.kinds import Kind
from ..generation.prompts import Prompt
from ..generation.recording import Recording
from ..generation.reference import Reference
from ..generation.serving import answers, asking
from ..generation.serving.answers import Answers, Heading
from ..generation.serving.client import CHAT, Address, Client
from ..generation.serving.served import Served
from ..generation.serving.served_model import ServedModel
from ..generation.steps import Candidate, Storage
from ..generation.tensorrt_llm import START_SECONDS, InTensorRtLlm
from ..generation.weights import Weights
from ..planning import targets
from ..planning.targets import Target
from ..reports.files import replacing
from . import common

_NEW_TOKENS = 64
_SAME_SIZE = 0.01
"""How far a server's size for a weight may be from a file's, if it runs that file."""


def _target(arguments: Namespace) -> Target:
    path = Path(arguments.candidate or "")
    has_graphs = path.suffix == ".onnx" or any([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    is_export = arguments.candidate and has_graphs and not any([*path.glob("*.safetensors"), *path.glob("*.bin")])
    written = arguments.target or ("onnxruntime" if is_export else "torch")
    settings = common.settings_from(arguments, dtypes=(), backends=[written], runs_project_code=False)
    return targets.parse(written, settings.catalog)


def label(arguments: Namespace) -> str:
    return "server" if arguments.server else _target(arguments).label


@contextmanager
def _kept(received: Answers, path: Path | None) -> Iterator[None]:
    """Saves the replies to the path. If the run fails without one, they go into a new file, which the error names."""

    def keep() -> str:
        if not received.lines:
            return ""
        file = path
        if file is None:
            with tempfile.NamedTemporaryFile(dir=".", prefix="replies-", suffix=".jsonl", delete=False) as new:
                file = Path(Path(new.name).name)
        with replacing(file) as stream:
            stream.write(received.as_text())
        return f"; what was received is in {file}, for --recording"

    try:
        yield
    except Failure as failure:
        raise Failure(failure.verdict, failure.message + keep(), failure.own_fault) from None
    except UsageError as error:
        raise UsageError(f"{error}{keep()}") from None
    except BaseException:
        keep()
        raise
    if path:
        keep()


class _Sides:
    """Makes the candidate. That may narrow the prompts and settle the limit, as a recording does."""

    def __init__(self, arguments: Namespace, prompts: Sequence[Prompt], limits: GenerationLimits) -> None:
        self.arguments = arguments
        self.limits = limits
        self.candidate_settings = rules.parse(arguments.candidate_set, "--candidate-set")
        self.client = Client(Address.of(arguments.server), arguments.timeout) if arguments.server else None
        as_chats = arguments.chat or (self.client and self.client.address.endpoint == CHAT)
        self.prompts: Sequence[Prompt] = [prompt.as_chat() if as_chats else prompt for prompt in prompts]
        checkpoint = Checkpoint(arguments.reference, arguments.trust_remote_code)
        self.kind = checkpoint.kind
        self.reference = Reference(checkpoint, rules.parse(arguments.set, "--set"))
        self.limit: int = arguments.max_new_tokens or (1 if arguments.recording else _NEW_TOKENS)
        self.also_together: bool = arguments.batch
        for prompt in self.prompts:  # refuses a bad one before any weights are loaded
            encoding.encode(checkpoint, prompt, self.reference.rules, self.limit)
        self.weights: Weights | None = None

    def _load_weights(self, name: str | None) -> None:
        if name:
            original = self.reference.in_float32.model
            with redirect_stderr(StringIO()):  # transformers' reader of GGUF files draws a bar, whatever it is told
                self.weights = weights.load(name, self.reference.checkpoint, original, self.limits)

    @property
    def _known_dtype(self) -> str | None:
        return self.arguments.dtype or (self.weights.dtype if self.weights else None)

    def _served(self, received: Answers, model: ServedModel) -> Served:
        self._load_weights(self.arguments.weights)
        stated, in_the_file = model.stated_storage, self.weights and self.weights.storage
        if stated and in_the_file and abs(stated.bits / in_the_file.bits - 1) > _SAME_SIZE:
            sizes = f"{stated.bits:.3g} bits a weight, and {self.arguments.weights} has {in_the_file.bits:.3g}"
            raise UsageError(f"--weights is not the file that the server runs: that has {sizes}")
        return Served(received, model, self.reference, self._known_dtype)

    def _live(self, client: Client, stack: ExitStack) -> Served:
        if self.kind is Kind.IMAGE_TO_TEXT:
            raise UsageError("OpenAI's API has no request for a vision encoder-decoder; give a --recording")
        model = asking.served_model(client, self.arguments.server_model, self.arguments.reference)
        received = Answers(Heading(model, self.limit, len(self.prompts)))
        stack.enter_context(_kept(received, self.arguments.record))
        asker = asking.Asker(client, model, received, self.limit, self.candidate_settings)
        asker.hears = self.kind is Kind.WHISPER
        asker.avoids_the_cache = self.also_together
        with common.progress(len(self.prompts)) as advance:
            asker.one_by_one(self.prompts, advance)
        if self.also_together:
            asker.together(self.prompts)
        return self._served(received, model)

    def _saved_replies(self, path: Path) -> Served:
        received, model = answers.read(path)
        served = self._served(received, model)
        self.prompts = served.answered(self.prompts, str(path))
        if self.also_together and not received.together:
            raise UsageError(f"{path} has no replies in a batch; record the server with --batch")
        self.also_together = served.has_a_batch
        own_limit = received.heading.max_new_tokens if received.heading else served.longest()
        self.limit = self.arguments.max_new_tokens or own_limit
        return served

    def _recording(self, path: Path) -> Recording:
        self._load_weights(self.arguments.weights)
        checkpoint = self.reference.checkpoint
        told = checkpoint.rules(self.candidate_settings) if self.candidate_settings else None
        if told:
            told.check(checkpoint.vocabulary, "the candidate")
        dtype = self._known_dtype
        recording = Recording(path, self.prompts, self.reference, dtype or "float32", told)
        if not dtype:
            recording.notes = [*recording.notes, "the engine counts as float32; -d gives its dtype"]
        self.limit = self.arguments.max_new_tokens or recording.longest()
        return recording

    def _quantized_candidate(self) -> str | None:
        """The candidate's name, if it is a checkpoint that brings quantized weights."""
        name = self.arguments.candidate
        if not name or Path(name).is_file():
            return None
        checkpoint = Checkpoint(name, self.arguments.trust_remote_code)
        is_a_checkpoint = checkpoint.has("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
        return str(name) if is_a_checkpoint and checkpoint.has("config.json") and checkpoint.quantization else None

    def _driven(self, stack: ExitStack) -> Candidate:
        arguments, reference = self.arguments, self.reference
        target, limits = _target(arguments), common.limits_from(arguments)
        self._load_weights(arguments.weights or (None if arguments.bits else self._quantized_candidate()))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="opdiff-")))
        chosen = (arguments.candidate, arguments.dtype, arguments.attention)
        request = candidates.Request(target, *chosen, self.candidate_settings, limits, scratch, self.weights)
        if target.backend.name in ("torch", "torch-cuda") and not target.command:
            unused = sorted({"--timeout", "--memory-limit"} & arguments.given)
            if unused:
                raise UsageError(
                    f"{unused[0]} has no effect here, since transformers runs the candidate in this process"
                )
            return candidates.InTorch(request, reference, self.prompts)
        if arguments.attention:
            raise UsageError(
                "--attention chooses among transformers' implementations, so it needs -b torch or torch-cuda"
            )
        if issubclass(target.backend, TensorRtLlm):
            if "--timeout" not in arguments.given:
                request = replace(request, limits=replace(limits, seconds=START_SECONDS))
            return InTensorRtLlm(request, reference, self.prompts)
        is_tensorrt = issubclass(target.backend, TensorRt) and not issubclass(target.backend, TensorRtDla)
        runs_onnx_in_tensorrt = is_tensorrt and target.format == "onnx"
        if (issubclass(target.backend, OnnxRuntime) and not target.backend.converter) or runs_onnx_in_tensorrt:
            return candidates.Exported(request, reference, self.prompts)
        raise UsageError(
            f"opdiff generate cannot drive {target.label}: it takes torch or torch-cuda on this machine, the "
            "onnxruntime backends, tensorrt and tensorrt-llm, and a --server or a --recording of any other engine"
        )

    def candidate(self, stack: ExitStack) -> Candidate:
        """The stack gets what must be done when the comparison ends."""
        path = self.arguments.recording
        if self.client:
            return self._live(self.client, stack)
        if path and answers.holds_replies(path):
            return self._saved_replies(path)
        candidate = stack.enter_context(closing(self._recording(path) if path else self._driven(stack)))
        has_images = self.kind is Kind.DECODER_WITH_IMAGES and any(prompt.has_images for prompt in self.prompts)
        if self.also_together and (has_images or not isinstance(candidate, candidates.InTorch)):
            raise UsageError("--batch takes a --server, or a transformers model on anything but chats with images")
        return candidate

    def weights_of(self, candidate: Candidate) -> Weights | None:
        """The candidate's own weights, or a guess at them if only their size is known."""
        storage = candidate.storage
        if self.arguments.bits:
            storage = Storage(self.arguments.bits, is_gguf=bool(storage and storage.is_gguf))
        if self.weights or not (storage and storage.is_quantized):
            return self.weights
        return weights.guess(storage, self.reference.in_float32.model)


def compare(arguments: Namespace, prompts: Sequence[Prompt], limits: GenerationLimits) -> tuple[Generation, Outcome]:
    sides = _Sides(arguments, prompts, limits)
    with ExitStack() as stack:
        candidate = sides.candidate(stack)
        common.check_reports(arguments, candidate.files)
        comparison = Comparison(
            sides.reference, candidate, sides.weights_of(candidate), sides.prompts, sides.limit, limits
        )
        rounds = 2 if sides.also_together else 1
        with common.progress(rounds * len(sides.prompts) * sides.limit) as advance:
            return comparison.find(sides.also_together, advance), candidate.outcome()

"""Feeds checks to the backends, all at once and ahead of the judge, and hands the outcomes back in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..core.arithmetic import Arithmetic
from ..core.errors import ANY_ERROR, OutsideDomain
from ..core.exact import Exact
from ..core.interrupts import load_whole
from ..core.outcome import Failure, Outcome
from ..core.tensor import Array, Tensor
from ..core.verdicts import Verdict
from ..graphs.graph import NoReference
from ..oracle import devices
from ..worker import modules
from ..worker.backend import TFLITE, Reproduction, Unsupported
from ..worker.cache import Cache
from ..worker.process import Limits
from ..worker.session import Blueprint, Session
from ..worker.target import Target
from ..worker.wire import Header
from .borrowed import BorrowedCase, Derivable
from .case import Case
from .expected import expected, float_operands, problem_of
from .plan import Check, classes_of
from .problem import Problem, Tensors
from .targets import can_build, needs_an_export

_AHEAD_CHECKS = 3000
_AHEAD_BYTES = 128 << 20


def _described(problem: Problem) -> tuple[object, ...]:
    return problem.case.name, problem.variant.name, problem.dtype, problem.variant.attributes, problem.specs


def case_failure(case: Case, what: str, error: BaseException) -> Failure:
    """An exception in a case's own code. In a bundled case it is a fault of opdiff's."""
    return Failure(Verdict.ERROR, f"the case's {what}: {modules.describe(error)}", own_fault=case.is_bundled)


def _is_bundled(case: Case, function: Callable[..., Any] | None) -> bool:
    """Whether the case and the function are opdiff's own. Only their results are cached: a user's may use anything."""
    bundled = ("opdiff.cases.", "opdiff.references.")
    return case.source.startswith(bundled) and getattr(function, "__module__", "").startswith(bundled)


@dataclass(eq=False)
class SharedInputs:
    """One set of inputs. Every backend shares it, and so its reference runs once."""

    problem: Problem
    inputs: Tensors
    cache: Cache | None = None
    arithmetic: Arithmetic | None = None
    """The device's arithmetic; None for IEEE's."""
    derivable: Derivable | None = None
    _others: dict[tuple[Arithmetic | None, Derivable | None], SharedInputs] = field(default_factory=dict, init=False)

    def under(self, arithmetic: Arithmetic | None, derivable: Derivable | None) -> SharedInputs:
        """The same inputs, with what a device of this arithmetic may give. A case of the catalogue derives nothing."""
        case = self.problem.case
        if arithmetic and not devices.widens_allowance(arithmetic, float_operands(self.problem, self.inputs)):
            arithmetic = None
        if case.is_bundled and not isinstance(case, BorrowedCase):
            derivable = None
        if (arithmetic, derivable) == (self.arithmetic, self.derivable):
            return self
        other = replace(self, cache=None, arithmetic=arithmetic, derivable=derivable)
        return self._others.setdefault((arithmetic, derivable), other)

    def _computed(self) -> list[Exact]:
        load_whole("torch")
        return expected(self.problem, self.inputs, self.arithmetic, self.derivable)

    @cached_property
    def expected(self) -> list[Exact]:
        problem = self.problem
        if self.cache is None or problem.calibration or not _is_bundled(problem.case, problem.case.reference):
            return self._computed()
        return self.cache.exacts(self.cache.key(_described(problem), problem.operands(self.inputs)), self._computed)

    @cached_property
    def reference_failure(self) -> Failure | None:
        try:
            _ = self.expected
        except OutsideDomain as error:
            return Failure(Verdict.NOT_JUDGED, f"outside the op's domain: {error}")
        except NoReference as error:
            return Failure(Verdict.NOT_JUDGED, f"these inputs have no reference: {error}")
        except ANY_ERROR as error:  # a case's code can raise anything
            return case_failure(self.problem.case, "reference failed", error)
        return None


@dataclass(frozen=True)
class Trial:
    """A check that has run. `baseline` is the outcome on the backend that it is compared with, if any."""

    check: Check
    sample: SharedInputs
    outcome: Outcome
    baseline: tuple[Target, Outcome] | None = None


def _onnx(problem: Problem, opset: int | None, with_qdq: bool, cache: Cache | None) -> Sequence[Tensor]:
    if problem.calibration or not _is_bundled(problem.case, problem.case.builder("onnx", problem.variant)):
        cache = None
    key = cache.key(("onnx", opset, _described(problem)), list(problem.constants.values())) if cache else ""
    if cache and (entry := cache.get(key)):
        return entry[1]
    load_whole("onnx")
    tensors = [Tensor.of_bytes(problem.onnx(opset, with_qdq))]
    if cache:
        cache.put(key, {}, tensors)
    return tensors


def _calibration_frames(problem: Problem) -> Sequence[Tensors]:
    """A problem that is not quantized has no frames of its own, and gets the inputs of its first class."""
    if problem.calibration:
        return problem.calibration.frames
    return [problem.inputs(problem.variant.classes[0], 0)]


def blueprint_of(
    problem: Problem, format_name: str, opset: int | None = None, calibrates: bool = False, cache: Cache | None = None
) -> Blueprint | Failure:
    try:
        frames = _calibration_frames(problem) if calibrates else []
        calibration = [Tensor.of(array) for frame in frames for array in frame.values()]
        fields: Header = {"frames": len(frames)}
        if format_name == "onnx":
            tensors = _onnx(problem, opset, not calibrates, cache)
        else:
            tensors = [Tensor.of(array) for array in problem.constants.values()]
            fields["builder"] = [problem.case.source, problem.case.name, problem.variant.name, format_name]
            fields["constants"] = list(problem.constants)
        conversion_cache = cache if format_name != "onnx" and problem.case.is_bundled else None
        return Blueprint(problem.dtype, problem.specs, [*tensors, *calibration], fields, cache=conversion_cache)
    except Unsupported as error:
        return Failure(Verdict.UNSUPPORTED, str(error))
    except ANY_ERROR as error:  # a case's code can raise anything
        return case_failure(problem.case, f"{format_name} builder failed", error)


def _borrowed_blueprint(
    problem: Problem, case: BorrowedCase, target: Target, opset: int | None, cache: Cache | None
) -> Blueprint | Failure:
    try:
        tensors = [Tensor.of_bytes(case.serialized(problem.specs, problem.constants, opset))]
    except Unsupported as error:
        return Failure(Verdict.UNSUPPORTED, str(error))
    if case.model_format != "torch":
        fields: Header = {"format": case.model_format}
        return Blueprint(problem.dtype, problem.specs, tensors, fields, is_converted=case.model_format == TFLITE)
    fields = {"pickled_for": list(problem.variant.operands), "constants": list(problem.constants)}
    tensors += map(Tensor.of, problem.constants.values())
    exporter = case.exporter if needs_an_export(target, case) else None
    return Blueprint(problem.dtype, problem.specs, tensors, fields, cache=cache, exporter=exporter)


class _Shared:
    """What the checks of one variant and dtype share."""

    def __init__(self, check: Check, cache: Cache | None = None) -> None:
        self.cache = cache
        self.variant, self.dtype = check.variant, check.dtype
        self.case = check.case
        self.blueprints: dict[tuple[str, int | None, bool], Blueprint | Failure] = {}
        self.seed = check.seed
        self.samples: dict[str, SharedInputs] = {}
        self.baselines: dict[SharedInputs, Future[Outcome]] = {}

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.case, self.variant, self.dtype)

    def holds(self, check: Check) -> bool:
        return check.variant is self.variant and check.dtype == self.dtype

    def sample(self, check: Check) -> SharedInputs:
        if check.seed != self.seed:
            self.seed, self.samples, self.baselines = check.seed, {}, {}
        name = check.input_class.name
        if name not in self.samples:
            self.samples[name] = SharedInputs(
                self.problem, self.problem.inputs(check.input_class, check.seed), self.cache
            )
        return self.samples[name]

    def every_input(self, seed: int) -> Iterator[list[Array]]:
        """The inputs of each class. They are drawn afresh, since a backend's thread calls this."""
        for input_class in classes_of(self.variant, self.dtype):
            yield list(self.problem.inputs(input_class, seed).values())

    def blueprint(self, target: Target) -> Blueprint | Failure:
        if not can_build(target, self.case, self.variant, self.dtype):  # only the backend to compare with gets here
            return Failure(Verdict.UNSUPPORTED, f"the case has no {target.format} graph of this variant and dtype")
        opset = target.options.get("opset", "")
        blueprint = self._blueprint_at(target, int(opset.removesuffix("+")) if opset else None)
        lacks_the_op = isinstance(blueprint, Failure) and blueprint.verdict is Verdict.UNSUPPORTED
        return self._blueprint_at(target, None) if lacks_the_op and opset.endswith("+") else blueprint

    def _blueprint_at(self, target: Target, opset: int | None) -> Blueprint | Failure:
        key = (target.format, opset, target.backend.calibrates)
        if key not in self.blueprints:
            if isinstance(self.case, BorrowedCase):
                blueprint = _borrowed_blueprint(self.problem, self.case, target, opset, self.cache)
            else:
                blueprint = blueprint_of(self.problem, target.format, opset, target.backend.calibrates, self.cache)
            self.blueprints[key] = blueprint
        return self.blueprints[key]


def _size(sample: SharedInputs) -> int:
    return 24 * sum(array.size for array in sample.inputs.values())  # with its exact value and scale


@dataclass(frozen=True)
class _Started:
    check: Check
    sample: SharedInputs
    outcome: Future[Outcome]
    baseline: tuple[Target, Future[Outcome]] | None

    @property
    def done(self) -> bool:
        return self.outcome.done() and (self.baseline is None or self.baseline[1].done())

    def wait(self) -> Trial:
        baseline = (self.baseline[0], self.baseline[1].result()) if self.baseline else None
        return Trial(self.check, self.sample, self.outcome.result(), baseline)


class Runner:
    """Each backend has a session and a thread that waits on it. Use it in a `with` block, which ends the workers."""

    def __init__(self, limits: Limits | None = None, against: Target | None = None, cache: Cache | None = None) -> None:
        self.cache = cache
        self.limits = limits or Limits()
        self.against = against
        self._lanes: dict[tuple[str, bool], tuple[Session, ThreadPoolExecutor]] = {}
        self._shared: _Shared | None = None
        self._pending: deque[_Started] = deque()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for session, thread in self._lanes.values():
            thread.shutdown(wait=False, cancel_futures=True)
            session.cancel()
        for session, thread in self._lanes.values():
            thread.shutdown()
            session.close()
        self._lanes.clear()
        if self.cache:
            self.cache.trim()

    def _lane(self, target: Target) -> tuple[Session, ThreadPoolExecutor]:
        key = (target.name, target == self.against)
        if key not in self._lanes:
            self._lanes[key] = (Session(self.limits), ThreadPoolExecutor(1, target.name))
        return self._lanes[key]

    def probe(self, target: Target) -> Future[Outcome]:
        """Starts the backend in the background."""
        session, thread = self._lane(target)
        return thread.submit(session.probe, target)

    def missing(self, required: Iterable[Target]) -> list[str]:
        """A message for each of these backends that cannot run, whether or not a check uses it."""
        failures = [(target, self.probe(target).result().failure) for target in required]
        return [
            f"{target.name} is required and cannot run: {failure.message}" for target, failure in failures if failure
        ]

    def _submit(
        self, target: Target, shared: _Shared, sample: SharedInputs, tries_layouts: bool = False
    ) -> Future[Outcome]:
        session, thread = self._lane(target)
        inputs = list(sample.inputs.values())
        others = shared.every_input(shared.seed)
        return thread.submit(session.run, target, shared.blueprint(target), inputs, others, tries_layouts)

    def _start(self, check: Check) -> _Started:
        if self._shared is None or not self._shared.holds(check):
            self._shared = _Shared(check, self.cache)
        shared = self._shared
        try:
            sample = shared.sample(check)
        except ANY_ERROR as error:  # a case's code can raise anything
            failed: Future[Outcome] = Future()
            failed.set_result(Outcome(failure=case_failure(check.case, "inputs could not be made", error)))
            return _Started(check, SharedInputs(Problem(check.case, check.variant, check.dtype), {}), failed, None)
        baseline = None
        if self.against:
            if sample not in shared.baselines:
                shared.baselines[sample] = self._submit(self.against, shared, sample)
            baseline = (self.against, shared.baselines[sample])
        return _Started(check, sample, self._submit(check.target, shared, sample, check.tries_layouts), baseline)

    def trial(self, check: Check) -> Trial:
        return self._start(check).wait()

    def reproduction(self, check: Check) -> tuple[Reproduction, str]:
        shared = _Shared(check)
        session, thread = self._lane(check.target)
        inputs = list(shared.sample(check).inputs.values())
        return thread.submit(session.reproduction, check.target, shared.blueprint(check.target), inputs).result()

    def trials(self, checks: Iterable[Check]) -> Iterator[Trial]:
        """Runs the checks and yields them in order. A trial is pending until the caller asks for the next one."""
        pending = self._pending
        held = 0
        for check in checks:
            pending.append(self._start(check))
            held += _size(pending[-1].sample)
            while pending and (len(pending) > _AHEAD_CHECKS or held > _AHEAD_BYTES or pending[0].done):
                yield pending[0].wait()
                held -= _size(pending.popleft().sample)
        while pending:
            yield pending[0].wait()
            pending.popleft()

    def stop(self) -> list[Trial]:
        """Ends the workers, and returns the pending trials that had already run."""
        finished = [started.wait() for started in self._pending if started.done]
        self._pending.clear()
        self.close()
        return finished

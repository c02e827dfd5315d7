"""Sets a kernel up against its subject, and examines it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ..core import dtypes
from ..core.asked import Asked
from ..core.errors import UsageError
from ..core.result import Result
from ..core.text import counted
from ..core.verdicts import Verdict
from ..diagnosis.findings import findings_in
from ..inputs.for_calls.refilling import SMOOTH
from ..inputs.for_calls.sample import Shapes, arguments_from, as_id, in_dtype
from ..ops.case import Case
from ..ops.validation import USER_KERNEL
from ..ops.verdict import Judge
from ..worker.torch_calls import Function
from ..worker.torch_devices import context_error
from . import own_gradients
from .calling import Caller
from .contract import TOP_LEFT, Contract
from .derived import DerivedStandard, ReferenceFunction
from .examination import KernelExamination
from .examples import ExampleSamples
from .isolation import Isolation, Kernel
from .modules import moved_to, with_shared_weights
from .shrinking import Shrunk, shrunk
from .standard import Bench, Names, Samples
from .written import CaseSamples, WrittenStandard


@dataclass(frozen=True)
class KernelRequest:
    """The arguments of `opdiff.check`, which explains each."""

    kernel: Function
    name: str | None
    dtypes: Sequence[str]
    contract: Contract
    device: torch.device
    seed: int
    shapes: Sequence[Shapes]
    grad: bool
    isolation: Isolation
    seconds: float
    output_names: Sequence[str] = ()
    """Those of the reference's outputs, once it has run."""


@dataclass
class Examined:
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    asked: list[Asked] = field(default_factory=list)
    worst: Shrunk | None = None
    """The example of the worst finding, cut down."""


def _name_of(function: Function) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    owner = getattr(function, "__self__", None)
    name = owner.__name__ if isinstance(owner, type) else getattr(function, "__name__", type(function).__name__)
    return as_id(name)


def _names(subject: str, request: KernelRequest) -> Names:
    own = _name_of(request.kernel) if request.name is None else request.name
    if not own or own != as_id(own):
        raise UsageError(f"the kernel's name {own!r} may hold only letters, digits, '_' and '-'")
    return Names(subject, f"{USER_KERNEL}:{own}", request.seed)


def _kernel(request: KernelRequest) -> Kernel:
    caller = Caller(request.kernel, request.device, request.contract.overwrites, request.output_names)
    return Kernel(caller, request.isolation, request.seconds)


@contextmanager
def _prepared(kernel: Kernel, functions: Sequence[Function], dtype: str) -> Iterator[None]:
    """Inside it the kernel can be called in this dtype. It ends early if the CUDA context is lost."""
    device = kernel.caller.device
    try:
        with moved_to(functions, dtype, device), kernel.as_it_is_now():
            yield
    except Exception:  # the GPU's error can surface as any other
        if not context_error(device):
            raise


def _lost_context(examination: KernelExamination) -> str:
    """The note does not blame the kernel, since a probe of the reference may be at fault."""
    last = examination.bench.kernel.last_sample
    after = f", in or after the kernel's call with {last.arguments}" if last else ""
    return f"an error on the GPU ended the CUDA context{after}; no more was checked, and Python must be restarted"


def _summed_up(examination: KernelExamination, functions: Sequence[Function], request: KernelRequest) -> Examined:
    found = Examined(examination.results, asked=examination.asked)
    worst = next((finding.example for finding in findings_in(found.results)), None)
    if worst and worst.id in examination.failed and worst.verdict is not Verdict.TIMEOUT:
        with _prepared(examination.bench.kernel, functions, worst.dtype):
            found.worst = shrunk(examination.bench, examination.failed[worst.id], worst)
    if context_error(request.device):
        found.notes.append(_lost_context(examination))
        found.asked.append(Asked("what follows the GPU's error", inputs="the-rest"))
    if left_out := examination.left_out:
        reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.most_common())
        found.notes.append(f"left out {counted(left_out.total(), 'check')}: {reasons}")
    found.notes += [*examination.bench.kernel.notes, *examination.bench.standard.notes, *examination.samples.notes]
    found.notes += examination.judge.known_issues.stale(found.results)
    return found


def _examined(
    request: KernelRequest, kernel: Kernel, samples: Samples, standard: WrittenStandard | DerivedStandard
) -> Examined:
    contract, judge = request.contract, standard.judge
    contract.check_names(samples.tensors, samples.arguments, [*samples.names, own_gradients.NAME])
    judge.tolerances.arithmetics.check(contract.arithmetic)
    examination = KernelExamination(Bench(kernel, standard, contract), samples, standard.names, judge)
    functions = [request.kernel]
    if isinstance(standard, DerivedStandard):
        functions.append(standard.reference.function)
    for dtype in request.dtypes:
        with _prepared(kernel, functions, dtype):
            examination.run(dtype)
            if isinstance(standard, DerivedStandard):
                own_gradients.check(examination, standard, dtype)
        if context_error(request.device):
            break
    return _summed_up(examination, functions, request)


def against_case(case: Case, full: bool, where: Mapping[str, Any], request: KernelRequest, judge: Judge) -> Examined:
    """The case's references have no gradients, so those are derived from its torch builder."""
    smooth = [input_class.name for input_class in SMOOTH]
    samples = CaseSamples(case, request.shapes, full, where, request.seed, only=smooth if request.grad else ())
    case, names = samples.case, _names(case.name, request)
    for dtype in request.dtypes:
        if not samples.variants(dtype):
            suite = "full" if full else "quick"
            condition = f" where {where}" if where else ""
            raise UsageError(f"{case.name} has no {suite} variant in {dtype}{condition}; see opdiff list {case.name}")
    written = WrittenStandard(case, names, judge)
    if request.contract.causal != TOP_LEFT and (request.grad or not written.has_corners):
        raise UsageError("causal is for the op attention without grad; otherwise write the mask into a reference")
    if not request.grad:
        return _examined(request, _kernel(request), samples, written)
    reference = ReferenceFunction(partial(_in_torch, case), request.device)
    derived = DerivedStandard(reference, names, judge, grad=True, trained=samples.data)
    return _examined(request, _kernel(request), samples, derived)


def _in_torch(case: Case, *operands: Any, **attributes: Any) -> Any:
    builder = case.builder("torch", case.variants[0].changed(attributes=attributes, lacking=()))
    if builder is None:
        raise UsageError(f"torch has no {case.name}, and so no gradient of it; give a reference of your own")
    return builder(torch, *operands, **attributes)


def against_reference(
    function: Function, inputs: Any, special_values: bool, request: KernelRequest, judge: Judge
) -> Examined:
    if quantized := [dtype for dtype in request.dtypes if dtype in dtypes.QUANTIZED]:
        raise UsageError(f"{quantized[0]} is a dtype of the catalogue; give the dtype in which the kernel computes")
    if request.contract.causal != TOP_LEFT:
        raise UsageError("causal is for the op attention; a reference of your own says which corner it uses")
    reference, names = ReferenceFunction(function, request.device), _names(_name_of(function), request)
    examples = with_shared_weights(arguments_from(function, inputs), function, request.kernel)
    with moved_to([function], request.dtypes[0], request.device):
        request = replace(request, output_names=reference.output_names(in_dtype(examples, request.dtypes[0])))
    trained = [name for name, values in examples.given_tensors.items() if values.requires_grad]
    if trained:
        trained += examples.weights
    standard = DerivedStandard(reference, names, judge, request.grad, trained)
    kernel = _kernel(request)
    samples = ExampleSamples(
        reference,
        examples,
        request.contract,
        request.shapes,
        request.seed,
        smooth_only=request.grad,
        special_values=special_values,
        is_supported=kernel.supports,
    )
    return _examined(request, kernel, samples, standard)

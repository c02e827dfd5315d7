"""`opdiff.check` and `opdiff.run`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core import dtypes
from ...core.check_id import OWN_SUITES, SUITES
from ...core.errors import UsageError, unknown
from ...ops.causes.checks import diagnosed
from ...ops.runner import Runner
from ...ops.settings import Settings
from ...ops.verdict import Judge
from ...worker.cache import Cache
from .arguments import names_in
from .report import Report

if TYPE_CHECKING:
    from ...kernels.shrinking import Shrunk

Function = Callable[..., Any]
Shapes = Mapping[str, Sequence[int]]
_LONGEST_TIMEOUT = 1_000_000


def _suite(name: str, valid: Sequence[str] = OWN_SUITES) -> str:
    if name not in valid:
        raise unknown("suite", name, valid)
    return name


def _dtypes(dtype: Any) -> list[str]:
    if dtype is None:
        return []
    listed = dtype if isinstance(dtype, (list, tuple)) else [dtype]
    return list(dict.fromkeys(map(dtypes.parse, listed)))


def _shapes(given: Shapes | Sequence[Shapes]) -> list[Shapes]:
    listed = [given] if isinstance(given, Mapping) else list(given)
    if not all(isinstance(one, Mapping) and all(isinstance(x, Sequence) for x in one.values()) for one in listed):
        raise UsageError('shapes takes dictionaries of shapes by name, as in shapes=[{"x": (8, 4096)}]')
    return listed


def _described(failure: Shrunk) -> list[str]:
    result = failure.judged.result
    lines = [f"smallest   {failure.calls.sample.arguments}"]
    if result.symptoms:
        lines.append(f"           {result.message.splitlines()[0]}")
    if failure.borders:
        lines.append(f"passes at  {'; '.join(failure.borders)}")
    return lines


def check(
    op: str | Function,
    kernel: Function,
    dtype: Any = None,
    *,
    inputs: Any = None,
    shapes: Shapes | Sequence[Shapes] = (),
    grad: bool = False,
    special_values: bool = False,
    repeatable: bool = False,
    batch_invariant: bool = False,
    name: str | None = None,
    arithmetic: str | Iterable[str] = (),
    causal: str = "top-left",
    without: str | Iterable[str] = (),
    takes: Callable[..., object] | None = None,
    overwrites: str | Iterable[str] = (),
    keeps: str | Iterable[str] = (),
    device: Any = None,
    isolate: bool = True,
    timeout: float = 300.0,
    suite: str = "quick",
    seed: int = 0,
    where: Mapping[str, Any] | None = None,
    tolerances: str | Path | None = None,
) -> Report:
    """Checks a kernel against a torch function or module, or against the op of the catalogue that has this name.

    The kernel is tried on hard values, in other sizes and layouts, and for what it does to memory.

    Args:
        dtype: One dtype, or a list. By default it is that of the first float in `inputs`, or else float32.
        inputs: For a reference, the arguments of one call: a tuple, or a dictionary of keywords.
        shapes: More shapes to try, each a dictionary by the tensors' names.
        grad: Check the gradient of every input too.
        special_values: For a reference, also try NaN, infinities and subnormals.
        repeatable: Every call must give the same bits.
        batch_invariant: A row must have the same bits whatever its batch.
        name: The kernel is `user:NAME` in ids and in the YAML files. By default it is the function's name.
        arithmetic: How the kernel computes, by the names in tolerances.yaml, such as "tf32" or "half-steps".
            A GPU's own, such as "hopper", is added by itself.
        causal: For the op attention, the corner that a causal mask starts from: "top-left" or "bottom-right".
        without: What to leave out: input classes, layouts, optional tensors, or "sizes", "layouts" or "state".
        takes: A function of the kernel's arguments that is false for those which the kernel does not take.
        overwrites: The inputs that the kernel may change. "upstream" names the gradients that it gets.
        keeps: For a reference, the inputs that keep the examples' values.
        device: Where the kernel and a reference run. By default that is where the examples or the modules are.
        isolate: With False the kernel runs in this process and has no time limit, as a debugger needs.
        timeout: The seconds that one call of the kernel may take, compiling included.
        suite: For an op, "full" adds its other variants.
        where: For an op, keeps the variants with these attribute values.
    """
    import torch

    from ...inputs.for_calls.sample import dtype_of_examples
    from ...kernels import reproduction, subjects
    from ...kernels.contract import Contract
    from ...kernels.isolation import Isolation
    from ...worker.torch_calls import state_of
    from ...worker.torch_devices import arithmetic_on, device_of, tensors_in

    if device is None:
        device = device_of(tensors_in([inputs, state_of(kernel), state_of(op) if callable(op) else None]))
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"device={str(device)!r} needs a GPU and a CUDA build of torch, and this torch sees none")
    if not isinstance(timeout, (int, float)) or not 0 < timeout < _LONGEST_TIMEOUT:
        raise UsageError(f"timeout takes seconds, above 0 and below {_LONGEST_TIMEOUT}, and not {timeout}")
    settings = Settings(tolerance_files=[Path(tolerances)] if tolerances else [])
    judge = Judge(settings.tolerances, settings.known_issues_for(()))
    contract = Contract(
        without=frozenset(names_in(without)),
        takes=takes,
        overwrites=frozenset(names_in(overwrites)),
        keeps=frozenset(names_in(keeps)),
        causal=causal,
        arithmetic=arithmetic_on(torch.device(device), names_in(arithmetic)),
        repeatable=repeatable,
        batch_invariant=batch_invariant,
    )
    names = _dtypes(dtype) or [dtype_of_examples(inputs)]
    isolation = Isolation.best() if isolate else Isolation.NONE
    request = subjects.KernelRequest(
        kernel, name, names, contract, torch.device(device), seed, _shapes(shapes), grad, isolation, timeout
    )
    if isinstance(op, str):
        if inputs is not None or keeps:
            raise UsageError(f"{op} brings its own inputs; give shapes, or a reference in the place of {op!r}")
        found = subjects.against_case(settings.catalog.case(op), _suite(suite) == "full", where or {}, request, judge)
    elif inputs is None:
        raise UsageError("a reference needs the arguments of one call, as in inputs=(q, k, v)")
    elif where or _suite(suite) == "full":
        raise UsageError("where and suite choose among an op's variants, and a reference has none")
    else:
        found = subjects.against_reference(op, inputs, special_values, request, judge)
    notes = [*found.notes, *settings.notes()]
    if found.worst is None:
        return Report(found.results, notes, found.asked)
    reproduce = partial(reproduction.write, found.worst, kernel, str(device))
    return Report(found.results, notes, found.asked, _described(found.worst), reproduce)


def run(op: str, backend: str, dtype: Any = None, *, suite: str = "quick", seed: int = 0) -> Report:
    """Runs an op, a glob or a check id on a backend, as `opdiff run` does."""
    settings = Settings([backend], _dtypes(dtype), _suite(suite, SUITES), [seed])
    checks = settings.select([op])
    judge = Judge(settings.tolerances, settings.known_issues_for(checks))
    with Runner(cache=Cache.of_user()) as runner:
        results = [diagnosed(trial, judge) for trial in runner.trials(checks)]
    return Report(results, settings.notes(), asked=settings.asked([op], checks))

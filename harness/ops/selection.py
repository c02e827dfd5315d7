"""The checks that a name stands for: an op as opdiff, ONNX or torch spells it, a glob, or a check's id or its start."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..config import patterns
from ..core import dtypes
from ..core.asked import Asked
from ..core.check_id import MODEL_SUITE, ONNX_SUITE, OPINFO_SUITE, suite_of
from ..core.errors import UsageError, unknown
from ..core.text import counted, listed
from . import targets
from .borrowed import BorrowedCase, Suite
from .case import Case
from .discovery import Catalog
from .plan import Check, Plan, classes_of, inputs_name
from .suites.loading import suite_named

_NAMESPACES = re.compile(r"^(torch\.)?(ops\.)?(aten(\.|::)|nn\.functional\.|nn\.|F\.)?")
_SAME_OPS = (
    ("attention", "scaled_dot_product_attention"),
    ("average_pool", "avg_pool1d", "avg_pool2d", "avg_pool3d"),
    ("clip", "clamp"),
    ("conv", "conv1d", "conv2d", "conv3d", "convolution"),
    ("conv_transpose", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    ("cross_entropy", "softmax_cross_entropy_loss"),
    ("gemm", "addmm", "linear"),
    ("matmul", "mm", "bmm"),
    ("max", "maximum"),
    ("max_pool", "max_pool1d", "max_pool2d", "max_pool3d"),
    ("min", "minimum"),
    ("mod", "fmod", "remainder"),
    ("nms", "non_max_suppression"),
    ("reduce_log_sum_exp", "logsumexp"),
    ("reduce_max", "amax"),
    ("reduce_mean", "mean"),
    ("reduce_min", "amin"),
    ("reduce_sum", "sum"),
    ("resize", "interpolate"),
    ("silu", "swish"),
)


def _plain(name: str) -> str:
    """The name without what differs between its spellings, as in `LayerNormalization` and `F.layer_norm`."""
    return _NAMESPACES.sub("", name).lower().replace("_", "").replace("normalization", "norm")


def _synonyms(spelling: str) -> set[str]:
    for names in _SAME_OPS:
        spellings = {_plain(name) for name in names}
        if spelling in spellings:
            return spellings
    return set()


def _spelt_as(spellings: Collection[str], ops: Collection[str]) -> list[str]:
    """The ops with their variants, such as `div.floor_rounding` for `div`."""
    return [op for op in ops if _plain(op) in spellings or _plain(op).rsplit(".", 1)[0] in spellings]


def ops_called(name: str, ops: Collection[str]) -> list[str]:
    """The op of that very name; else those of another spelling of it; else those of a synonym."""
    if name in ops:
        return [name]
    return _spelt_as({_plain(name)}, ops) or _spelt_as(_synonyms(_plain(name)), ops)


def _parts_of(name: str) -> list[str]:
    """The op, the inputs, the dtype and the backend in a name. Those that it leaves out are empty."""
    return [*name.strip("/").split("/", 3), "", "", ""][:4]


def _ops_for(written: str, ops: Collection[str]) -> list[str]:
    if not patterns.is_glob(written):
        return ops_called(written, ops)
    return [op for op in ops if patterns.matches((written,), op)]


def _check_inputs(inputs: str, op: str, cases: Sequence[Case]) -> None:
    valid = {
        written
        for case in cases
        for variant in case.variants
        for dtype in variant.dtypes
        for input_class in classes_of(variant, dtype)
        for written in (variant.name, inputs_name(variant, input_class))
    }
    if inputs not in valid:
        raise unknown(f"inputs of {op}", inputs, sorted(valid))


class Selector:
    def __init__(self, catalog: Catalog, plan: Plan, chosen: str | None, model: Suite | None) -> None:
        """`chosen` is the borrowed suite in which ops are looked for, if they are not the catalogue's."""
        self.catalog = catalog
        self.plan = plan
        self.chosen = chosen
        self._suites: dict[str, Suite] = {MODEL_SUITE: model} if model else {}
        self._borrowed: dict[tuple[str, str, tuple[str, ...], bool], list[BorrowedCase]] = {}

    def suite(self, name: str) -> Suite:
        if name == MODEL_SUITE and name not in self._suites:
            raise UsageError("this check was made from a model; name that with --from")
        if name not in self._suites:
            self._suites[name] = suite_named(name)
        return self._suites[name]

    def _suite_of(self, op: str, inputs: str) -> str | None:
        """The borrowed suite to look in, or None for the catalogue. A user's own variant called `onnx-...` wins."""
        own = self.catalog.cases.get(op)
        if own and not self.chosen and any(suite_of(variant.name) for variant in own.variants):
            return None
        return suite_of(inputs) or self.chosen

    def _no_such_op(self, op: str, ops: Collection[str], is_borrowed: bool) -> UsageError:
        if patterns.is_glob(op):
            return UsageError(f"no op matches {op!r}")
        error = unknown("op", op, ops)
        if not is_borrowed:
            error.add_note(f"--suite {ONNX_SUITE} and --suite {OPINFO_SUITE} have hundreds more")
        return error

    def _cases(self, written: str, inputs: str, plan: Plan) -> list[Case]:
        suite_name = self._suite_of(written, inputs)
        ops = self.suite(suite_name).ops if suite_name else self.catalog.cases
        if not (found := _ops_for(written, ops)):
            raise self._no_such_op(written, ops, suite_name is not None)
        if suite_name is None:
            return [self.catalog.cases[op] for op in found]
        cases: list[Case] = []
        for op in found:
            key = suite_name, op, tuple(plan.dtypes), plan.full
            if key not in self._borrowed:
                self._borrowed[key] = list(self.suite(suite_name).cases(op, plan.dtypes, plan.full))
            cases += self._borrowed[key]
        return cases

    def named(self, name: str) -> list[Check]:
        op, inputs, dtype, backend = _parts_of(name)
        names_its_inputs = bool(inputs) and not patterns.is_glob(inputs)
        plan = replace(self.plan, full=True) if names_its_inputs else self.plan  # those run in any suite
        plan = replace(plan, thins_samples=patterns.is_glob(op))
        if dtype and not patterns.is_glob(dtype):
            dtype = dtypes.parse(dtype)
            plan = replace(plan, dtypes=[dtype])
        if backend and not patterns.is_glob(backend):
            plan, backend = replace(plan, targets=[targets.parse(backend, self.catalog)]), ""
        cases = self._cases(op, inputs, plan)
        if names_its_inputs and cases:
            _check_inputs(inputs, op, cases)
        return [
            check
            for check in plan.checks(cases)
            if patterns.matches((inputs or "*", f"{inputs}.*"), check.inputs_name)
            and patterns.matches((dtype or "*",), check.dtype)
            and patterns.matches((backend or "*",), check.target.label)
        ]

    def asked_by(self, name: str) -> Asked:
        """What the name requires to be judged. Where a part of it is a glob, any one match is enough."""
        op, inputs, dtype, backend = _parts_of(name)
        checks = self.named(name)
        return Asked(
            name,
            ops=tuple(dict.fromkeys(check.case.name for check in checks)) or (op,),
            inputs="" if patterns.is_glob(inputs) else inputs,
            dtypes=tuple(dict.fromkeys(check.dtype for check in checks)) if dtype else (),
            backend=checks[0].target.label if checks and backend and not patterns.is_glob(backend) else "",
        )

    def why_idle(self, name: str) -> str:
        """Why an op or a dtype that the user named has no check."""
        reasons = [
            reason
            for suite in self._suites.values()
            for op in _ops_for(name.partition("/")[0], suite.ops)
            for (its_op, _), reason in suite.left_out.samples.items()
            if its_op == op
        ]
        return listed(reasons, 3) or "no check has it with the other choices; see opdiff list"

    def notes(self) -> list[str]:
        """What the borrowed suites have left out."""
        cases = (case for cases in self._borrowed.values() for case in cases)
        integer_ops = [case.name for case in cases if case.is_checked_by_eager_torch]
        is_on_torch = any(target.backend.name == "torch" for target in self.plan.targets)
        notes = [
            f"left out {counted(len(ops), 'sample')} of {listed(ops, 3)}: {reason}"
            for suite in self._suites.values()
            for reason, ops in suite.left_out.ops_by_reason.items()
        ]
        if integer_ops and is_on_torch:
            notes.append(f"left out on torch, which is their reference: the integer checks of {listed(integer_ops, 3)}")
        return notes

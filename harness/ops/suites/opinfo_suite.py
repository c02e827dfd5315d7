"""The samples with which PyTorch tests its own ops, as a suite."""

from __future__ import annotations

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

import torch

from ...core import dtypes
from ..borrowed import BorrowedCase, LeftOut, NoCheck
from . import opinfo_samples
from .opinfo_table import OpInfo, SampleInput, op_db
from .torch_cases import TorchCase, TorchSample

_USUAL_DTYPES = (*dtypes.FLOATS, "int64")
_MOST_SAMPLES = 16
_MOST_IN_OTHER_DTYPES = 4
_WITH_EVERY_CLASS = 2
_WITH_GRADIENTS = 4
_ESSENTIAL = 4
_ESSENTIAL_IN_OTHER_DTYPES = {"int64": 1}
_MOST_ELEMENTS = 1 << 16


def _cases_of(info: OpInfo, sample: TorchSample, rank: int, is_essential: bool) -> list[TorchCase]:
    own_values, hard = sample.own_values, sample.hard_classes
    if rank >= _WITH_EVERY_CLASS:
        return [TorchCase(sample, [own_values, *hard[:1]], is_essential)]
    if not hard or not opinfo_samples.is_elementwise(info):
        return [TorchCase(sample, [own_values, *hard], is_essential)]
    # A slow backend builds one graph of each sample: the longer one of the first, and the second as it is.
    return [
        TorchCase(opinfo_samples.longer(sample), hard, is_essential and rank == 0),
        TorchCase(sample, [own_values], is_essential and rank > 0),
    ]


@contextmanager
def _seeded_python() -> Iterator[None]:
    before = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(before)


def _given_samples(info: OpInfo, dtype: str, requires_grad: bool = False) -> dict[int, SampleInput]:
    """OpInfo's samples by their numbers. They are the same each time, and the generators go on where they were."""
    with torch.random.fork_rng(devices=[]), _seeded_python():
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", getattr(torch, dtype), requires_grad=requires_grad, set_seed=False))
    sizes = (sum(tensor.numel() for tensor in opinfo_samples.call_of(info, given)[1]) for given in samples)
    return {number: given for number, (given, size) in enumerate(zip(samples, sizes)) if size <= _MOST_ELEMENTS}


def _features(info: OpInfo, given: SampleInput) -> opinfo_samples.Features:
    arguments = {**dict(enumerate((given.input, *given.args))), **given.kwargs}
    return opinfo_samples.features_of(arguments, opinfo_samples.call_of(info, given)[1])


class OpInfoSuite:
    def __init__(self) -> None:
        self.left_out = LeftOut()
        self._infos = {info.full_name: info for info in op_db}

    @property
    def ops(self) -> Sequence[str]:
        return sorted(self._infos)

    def _samples(self, info: OpInfo, dtype: str, every_sample: bool) -> Iterator[tuple[int, TorchSample]]:
        """The most telling ones first."""
        given = _given_samples(info, dtype)
        features = {number: _features(info, one) for number, one in given.items()}
        covered, tried = set[opinfo_samples.Feature](), set[int]()
        others = (number for number in given if every_sample and number not in tried)
        for number in chain(opinfo_samples.most_telling_first(features, covered), others):
            tried.add(number)
            try:
                sample = opinfo_samples.sample_of(info, number, given[number], dtype)
            except NoCheck as reason:
                self.left_out.add(info.full_name, str(number), str(reason))
                continue
            covered.update(features[number])
            yield number, sample

    def _gradient_cases(self, info: OpInfo, dtype: str, numbers: Sequence[int]) -> Iterator[TorchCase]:
        if not info.supports_autograd or getattr(torch, dtype) not in info.supported_backward_dtypes("cpu"):
            return
        given = _given_samples(info, dtype, requires_grad=True)
        for rank, number in enumerate(number for number in numbers if number in given):
            try:
                sample = opinfo_samples.with_gradients(info, number, given[number], dtype)
            except NoCheck as reason:
                self.left_out.add(info.full_name, f"{number}-grad", str(reason))
                continue
            if sample:
                yield TorchCase(sample, [sample.own_values, *sample.hard_classes[:1]], is_essential=rank == 0)

    def _cases_in(self, info: OpInfo, dtype: str, is_named: bool, every_sample: bool) -> Iterator[TorchCase]:
        """A dtype that the user names gets as many samples as float32."""
        is_main = is_named or dtype == "float32"
        most = _MOST_SAMPLES if is_main else _MOST_IN_OTHER_DTYPES
        essential = _ESSENTIAL if is_main else _ESSENTIAL_IN_OTHER_DTYPES.get(dtype, 0)
        samples = dict(islice(self._samples(info, dtype, every_sample), None if every_sample else most))
        for rank, sample in enumerate(samples.values()):
            yield from _cases_of(info, sample, rank, is_essential=rank < essential)
        if is_main and dtypes.is_float(dtype):
            numbers = list(samples) if every_sample else list(samples)[:_WITH_GRADIENTS]
            yield from self._gradient_cases(info, dtype, numbers)
            for sample in islice(samples.values(), _WITH_EVERY_CLASS):
                if not opinfo_samples.is_elementwise(info) and (longer := opinfo_samples.with_a_longer_axis(sample)):
                    yield TorchCase(longer, longer.hard_classes[:1], is_essential=False)

    def cases(self, op: str, dtypes_wanted: Sequence[str], every_sample: bool) -> list[BorrowedCase]:
        info = self._infos[op]
        supported = {str(dtype).removeprefix("torch.") for dtype in info.supported_dtypes("cpu")}
        if supported.isdisjoint(_USUAL_DTYPES) and not dtypes_wanted:
            self.left_out.add(op, "", "it has no CPU kernel for these dtypes")
        with warnings.catch_warnings(action="ignore"):
            return [
                case
                for dtype in dtypes_wanted or _USUAL_DTYPES
                if dtype in supported
                for case in self._cases_in(info, dtype, bool(dtypes_wanted), every_sample)
            ]

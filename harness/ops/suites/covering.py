"""Chooses a few of an op's samples that between them have every kind of value of every argument."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

_WEIGHT_OF_A_SHAPE = 0.3
"""How much a new kind of shape counts for, beside a new kind of value."""
_WEIGHT_OF_A_POOR_SAMPLE = _WEIGHT_OF_A_SHAPE**3
_FEW_ELEMENTS = 4

Feature = tuple[object, ...]
Features = Mapping[Feature, float]
"""The features of one sample, each with its weight."""


def _kind_of_number(number: float) -> object:
    is_a_landmark = number in (-1, 0, 1) or not math.isfinite(number)
    return repr(number) if is_a_landmark else (type(number), number > 0)


def _features(path: object, value: Any) -> Iterator[tuple[Feature, float]]:
    if isinstance(value, Tensor):
        yield (path, value.dtype), 1.0
        yield (path, value.ndim, value.numel() > 0), _WEIGHT_OF_A_SHAPE
    elif isinstance(value, (list, tuple)):
        yield (path, len(value)), _WEIGHT_OF_A_SHAPE
        for item in value:
            yield from _features((path, "item"), item)
    elif type(value) in (int, float):
        yield (path, _kind_of_number(value)), 1.0
    else:
        yield (path, type(value) if callable(value) else repr(value)), 1.0


def _shows_little(first: Tensor) -> bool:
    return first.numel() < _FEW_ELEMENTS or (first.layout is torch.strided and not first.any())


def features_of(arguments: Mapping[object, Any], tensors: Sequence[Tensor]) -> Features:
    """The features of a sample of a few values, or of zeros, count for less."""
    features = dict(feature for name, value in arguments.items() for feature in _features(name, value))
    features[("broadcasts", len({tensor.shape for tensor in tensors}) > 1)] = _WEIGHT_OF_A_SHAPE
    features[("arguments", len(arguments))] = _WEIGHT_OF_A_SHAPE
    worth = _WEIGHT_OF_A_POOR_SAMPLE if not tensors or _shows_little(tensors[0]) else 1.0
    return {feature: weight * worth for feature, weight in features.items()}


def most_telling_first(samples: Mapping[int, Features], covered: set[Feature]) -> Iterator[int]:
    """The numbers of samples, for as long as one has a feature that is not covered. The caller adds to `covered`."""
    left = dict(samples)

    def gain(number: int) -> float:
        return sum(weight for feature, weight in left[number].items() if feature not in covered)

    while left and gain(best := max(left, key=gain)):
        del left[best]
        yield best

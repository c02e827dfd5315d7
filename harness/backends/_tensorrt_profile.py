"""The optimization profile: the shapes for which an engine with dynamic axes is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

Sizes = tuple[int, ...]
"""An input's shape. For a shape tensor, whose values decide the shape of another tensor, it is those values."""
_ROOM = 256
"""An axis that has changed once may grow at least to this, since each new engine takes seconds or minutes."""


@dataclass(frozen=True)
class ShapeRange:
    least: Sizes
    tuned_for: Sizes
    most: Sizes

    @classmethod
    def only(cls, sizes: Sizes) -> ShapeRange:
        return cls(sizes, sizes, sizes)

    def admits(self, sizes: Sizes) -> bool:
        return all(least <= size <= most for least, size, most in zip(self.least, sizes, self.most))

    def widened_to(self, shape: Sizes) -> ShapeRange:
        """An axis that has never changed stays fixed: the network may allow it no other size."""
        bounds = [
            (size, size) if least == size == most else (min(least, size, 1), max(most, 2 * size, _ROOM))
            for least, size, most in zip(self.least, shape, self.most)
        ]
        return ShapeRange(tuple(least for least, _ in bounds), shape, tuple(most for _, most in bounds))


@dataclass(frozen=True)
class Profile:
    shapes: Mapping[str, ShapeRange]
    shape_tensors: Mapping[str, Sizes]
    """The values of the inputs that are shape tensors. They get no range, since -1 and 0 have meanings of their own."""

    @classmethod
    def only(cls, shapes: Mapping[str, Sizes], shape_tensors: Mapping[str, Sizes]) -> Profile:
        return cls({name: ShapeRange.only(shape) for name, shape in shapes.items()}, shape_tensors)

    @property
    def ranges(self) -> dict[str, ShapeRange]:
        return {**self.shapes, **{name: ShapeRange.only(values) for name, values in self.shape_tensors.items()}}

    def admits(self, run: Profile) -> bool:
        """`run` is the profile of one set of inputs."""
        shapes_fit = all(self.shapes[name].admits(given.tuned_for) for name, given in run.shapes.items())
        return shapes_fit and run.shape_tensors == self.shape_tensors

    def widened_to(self, run: Profile) -> Profile:
        shapes = {name: self.shapes[name].widened_to(given.tuned_for) for name, given in run.shapes.items()}
        return Profile(shapes, run.shape_tensors)

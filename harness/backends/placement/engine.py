"""One compiled network, and where its layers went."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Layer:
    name: str
    device: str
    fallback: bool = False
    reason: str = ""
    ignored_precision: str = ""
    """What the compiler did instead of obeying the layer's precision constraint."""


@dataclass
class Engine:
    layers: dict[str, Layer] = field(default_factory=dict)
    accelerator: str = ""
    """The device that was asked for, where the record shows it."""
    fallback_warnings: list[str] = field(default_factory=list)
    precision_warnings: list[str] = field(default_factory=list)

    def layer(self, name: str, device: str) -> Layer:
        return self.layers.setdefault(name, Layer(name, device))


@dataclass(frozen=True)
class Build:
    """What a compiler's log or artifacts say."""

    engines: list[Engine]
    failure: str | None = None
    """The message that shows that the build failed."""
    is_cut: bool = False
    """The log ends before the build does, so more layers may have fallen back."""

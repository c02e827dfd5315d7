"""The numbers that decide a verdict. Their values are in tolerances.yaml."""

from __future__ import annotations

from dataclasses import dataclass

TERMS = ("atol", "rtol", "stol")


@dataclass(frozen=True)
class Tolerance:
    """|got - exact| <= atol + rtol * |exact| + stol * scale. `source` names the entries that set the numbers."""

    atol: float
    rtol: float
    stol: float
    source: str
    in_steps: bool = False
    """For a quantized dtype, whose scale is one quantization step: `steps` in the file is its stol."""
    loosened: bool = False
    """The user chose wider numbers than the bundled ones, and so decides how much a pass shows."""

    def __str__(self) -> str:
        if self.in_steps:
            return f"{self.stol:.3g} steps from {self.source}"
        return f"atol {self.atol:.3g}, rtol {self.rtol:.3g}, stol {self.stol:.3g} from {self.source}"

    def same_numbers(self, other: Tolerance) -> bool:
        return (self.atol, self.rtol, self.stol, self.in_steps) == (other.atol, other.rtol, other.stol, other.in_steps)

    def __add__(self, other: Tolerance) -> Tolerance:
        """For two results that were both rounded."""
        source = f"twice {self.source}" if self == other else f"{self.source} plus {other.source}"
        atol, rtol, stol = self.atol + other.atol, self.rtol + other.rtol, self.stol + other.stol
        return Tolerance(atol, rtol, stol, source, self.in_steps, self.loosened or other.loosened)


@dataclass(frozen=True)
class NoiseLimits:
    """The numbers of the noisy runs, which the sections `models` and `kernels` both have."""

    rounding: float
    summing: float
    runs: float
    most_runs: float
    gain: float
    near_miss: float
    spreads: float
    largest_deviations: float
    rms_spreads: float
    control_spreads: float


@dataclass(frozen=True)
class ModelLimits(NoiseLimits):
    """The section `models`, which explains each."""

    quantizer_steps: float
    float_quantizer_steps: float
    fusion_ulps: float
    repeats: float
    repeat_seconds: float
    race_repeats: float
    race_seconds: float
    slight_error: float
    change_rtol: float
    compensation: float
    quantization_loss: float
    max_error: float
    other_size: float
    other_size_chance: float
    least_probability: float
    likely_probability: float
    likely_keeps: float
    least_bias: float
    bias_shows: float
    weight_steps: float
    little_of_its_range: float
    smallest_clamp: float
    stored_atol: float
    stored_rtol: float
    few_clipped: float
    table_steps: float


@dataclass(frozen=True)
class KernelLimits(NoiseLimits):
    """The section `kernels`, which explains each."""

    computing: float
    approximating: float
    fewest_calls: float
    bias_ulps: float
    bias_errors: float
    gradient_rtol: float
    gradient_atol: float
    kink_margin: float
    fewest_values: float
    fewest_rows: float
    most_weight_error: float


@dataclass(frozen=True)
class GenerationLimits:
    """The section `generation`, which explains each."""

    half_step: float
    half_mean: float
    float32_step: float
    float32_mean: float
    experts_step: float
    experts_gross: float
    margins: float
    pixels_rtol: float
    quantization_kl: float
    weight_error: float
    weight_row_error: float
    weight_scale: float
    rope_gain: float


@dataclass(frozen=True)
class UnknownOpLimits:
    """The section `unknown_op`, which explains each."""

    quantile: float
    largest_scale: float
    largest_ordinary: float
    small_share: float
    chance: float
    bulk: float
    run_share: float
    gross_error: float
    floors: float
    sum_ulps: float
    half_sum_ulps: float
    unseen_noise: float
    typical_ulps: float
    printed_rtol: float
    least_in_floor: float
    noisier_share: float
    most_correlation: float
    correlation_errors: float
    larger_noise: float
    smallest_share: float
    shortest_run: float
    fewest_elements: float
    spread_per_quartile: float
    largest_in_spreads: float
    least_gap: float
    least_fall: float
    cancelling_share: float
    term_margin: float
    shortest_channel: float
    tipping_from: float
    tipping_up_to: float
    longest_sum: float
    cut_variation: float
    cut_scatter: float
    least_cut_noise: float
    least_cut_walk: float


@dataclass(frozen=True)
class DeviceLimits:
    """The section `devices`, which explains each."""

    step_ulps: float
    sum_ulps: float


@dataclass(frozen=True)
class SubjectLimits:
    """The numbers for the subjects that have no written scale."""

    models: ModelLimits
    kernels: KernelLimits
    generation: GenerationLimits
    unknown_op: UnknownOpLimits

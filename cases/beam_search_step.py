"""One step of beam search: the best continuations' scores, and their indices as beam * tokens + token."""

import math

import numpy as np

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import in_float32, quick_first
from opdiff.inputs import InputClass, tensor
from opdiff.references import selection

beam_search_step = Case(
    "beam_search_step",
    selection.beam_search_step,
    quick_first(
        Variant("small", logits=tensor(2, 4, 131), beam_scores=tensor(2, 4, fill=inputs.uniform(-3, 0)), beams=4),
        Variant(
            "vocabulary", logits=tensor(1, 3, 32003), beam_scores=tensor(1, 3, fill=inputs.uniform(-3, 0)), beams=6
        ).only("float32"),
    ),
    (
        inputs.normal,
        InputClass("peaked", inputs.gaussian(8)),
        inputs.minus_inf,
        inputs.ties.but(beam_scores=inputs.given(0.0)),
        inputs.normal.but("first-step", beam_scores=lambda draw: np.where(np.indices(draw.shape)[1], -math.inf, 0)),
    ),
)
beam_search_step.grow("tiles", logits=(17, 4, 1031), beam_scores=(17, 4))


@beam_search_step.torch
def in_torch(torch: Library, logits: Value, beam_scores: Value, beams: int) -> Value:
    return (torch.log_softmax(logits, -1) + beam_scores[..., None]).flatten(1).topk(beams)


@beam_search_step.onnx
def in_onnx(op: Library, logits: Value, beam_scores: Value, beams: int) -> Value:
    return op.TopK(op.Flatten(op.Add(op.LogSoftmax(logits), op.Unsqueeze(beam_scores, [2]))), [beams], outputs=2)


@beam_search_step.tensorflow
def in_tensorflow(tf: Library, logits: Value, beam_scores: Value, beams: int) -> Value:
    totals = in_float32(tf, lambda logits, scores: tf.nn.log_softmax(logits) + scores[..., None], logits, beam_scores)
    return tf.math.top_k(tf.reshape(totals, [logits.shape[0], -1]), beams)


@beam_search_step.fault
def logits_not_normalized(torch: Library, logits: Value, beam_scores: Value, beams: int) -> Value:
    return (logits + beam_scores[..., None]).flatten(1).topk(beams)


@beam_search_step.fault
def beam_lost_from_the_index(torch: Library, logits: Value, beam_scores: Value, beams: int) -> Value:
    scores, indices = in_torch(torch, logits, beam_scores, beams)
    return scores, indices % logits.shape[-1]

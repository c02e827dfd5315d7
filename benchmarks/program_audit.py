"""Real torch and Keras models, honest and with planted faults: python benchmarks/program_audit.py [NAME...]."""

from __future__ import annotations

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import audit_faults
import numpy as np
import onnx
import torch
from audit_faults import Site
from measure import header, row
from model_audit import Audit

from opdiff.worker.model_files import built

TORCH_MODELS, KERAS_MODEL = (Path(__file__).with_name(name) for name in ("whole_models.py", "keras_model.py"))
FAULTY_OPS = {
    "resnet": ("mean", "convolution"),
    "dinov2": ("gelu", "addmm"),
    "whisper": ("gelu", "addmm"),
    "smollm": ("silu", "mm"),
}
"""For each model, the op that is wrong in eager mode, and the one that is wrong when it is compiled."""
GRAPH_FAULTS = 3
KINDS = ("honest", "graph", "runtime")


def note_a_wrong_op(audit: Audit, name: str, backend: str, op: str) -> None:
    run, lines = audit.run(f"{backend}:op={op}", f"{TORCH_MODELS}:{name}")
    first = run.culprits[0] if run.culprits else None
    is_named = first is not None and (first.op, first.stage) == (op, "kernel") and first.origin is not None
    audit.note(name, "runtime", is_named, f"{op} on {backend}", lines)


def torch_model(audit: Audit, name: str) -> None:
    source, exported = f"{TORCH_MODELS}:{name}", audit.scratch / "export.onnx"
    for backend in ("torch", "inductor", "onnxruntime"):
        run, lines = audit.run(backend, source)
        audit.note(name, "honest", run.passed, backend, lines)
    torch.onnx.export(*built(str(TORCH_MODELS), name), exported, external_data=False, verbose=False)
    plants = iter(audit_faults.IN_THE_GRAPH)
    for seed in range(GRAPH_FAULTS):
        model = onnx.load(exported)
        plant, planted = next((plant, one) for plant in plants if (one := plant(Site(model, "float32", seed))))
        onnx.save(model, audit.scratch / "changed.onnx")
        del model
        ran = audit.run("onnxruntime", audit.scratch / "changed.onnx", "--reference", source)
        audit.faulty(name, "graph", plant.__name__, planted, ran)
    for backend, op in zip(("faulty-torch", "faulty-inductor"), FAULTY_OPS[name]):
        note_a_wrong_op(audit, name, backend, op)


def with_a_transposed_kernel(path: Path, seed: int) -> str:
    """Swaps the height and the width of one depthwise kernel, and gives the name of its node."""
    from opdiff.graphs.tflite import file, reading

    model = file.parsed(path.read_bytes())
    subgraph = model.subgraphs[0]
    depthwise = [one for one in subgraph.operators if reading.op_of(model, one) == "DEPTHWISE_CONV_2D"]
    operator = depthwise[np.random.default_rng(seed).integers(len(depthwise))]
    widened_from = {one.outputs[0]: one.inputs[0] for one in subgraph.operators}
    kernel = subgraph.tensors[widened_from.get(operator.inputs[1], operator.inputs[1])]
    values = model.buffers[kernel.buffer].data.view(reading.dtype_of(kernel)).reshape(kernel.shape)
    model.buffers[kernel.buffer].data = values.swapaxes(1, 2).ravel().view(np.uint8)
    path.write_bytes(file.packed(model))
    return reading.tensor_names(model)[operator.outputs[0]]


def mobilenet(audit: Audit) -> None:
    import keras_model

    model, path = keras_model.mobilenet()[0], audit.scratch / "mobilenet.tflite"
    for seed, dtype in enumerate(("float32", "float16", "int8")):
        keras_model.convert(model, dtype, path)
        run, lines = audit.run("litert", path, "--reference", f"{KERAS_MODEL}:mobilenet")
        audit.note("mobilenet", "honest", run.passed, dtype, lines)
        planted = audit_faults.Planted(frozenset([with_a_transposed_kernel(path, seed)]))
        audit.faulty(
            "mobilenet", "graph", dtype, planted, audit.run("litert", path, "--reference", f"{KERAS_MODEL}:mobilenet")
        )


def main(*names: str) -> None:
    header("Model", "Honest runs pass", "Export faults first", "Kernel faults first")
    for name in names or (*FAULTY_OPS, "mobilenet"):
        with tempfile.TemporaryDirectory() as scratch, closing(Audit(Path(scratch))) as audit:
            if name in FAULTY_OPS:
                torch_model(audit, name)
            else:
                mobilenet(audit)
        row(name, *(f"{audit.counts[name, f'{kind}, right']} of {audit.counts[name, kind]}" for kind in KINDS))


if __name__ == "__main__":
    main(*sys.argv[1:])

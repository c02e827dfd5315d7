"""`opdiff model` beside Polygraphy's `debug reduce`, and how its time and memory grow. It downloads two models."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from measure import MB, OPDIFF, POLYGRAPHY, command, header, medians, row
from onnx import helper, numpy_helper

EPSILON, CULPRIT = "/encoder/layer.2/output/LayerNorm/Constant_1_output_0", "/encoder/layer.2/output/LayerNorm/Add"
REDUCE = """
run original.onnx --onnxrt --onnx-outputs mark all --load-inputs inputs.json --save-outputs golden.json
data merge inputs.json golden.json -o layers.json
surgeon sanitize changed.onnx -o folded.onnx --fold-constants --override-input-shapes {shapes}
debug reduce folded.onnx -o reduced.onnx --load-inputs layers.json --check {check}
"""
CHECK = f"{POLYGRAPHY} run polygraphy_debug.onnx --onnxrt --load-inputs layers.json --load-outputs golden.json"


def locating() -> None:
    from polygraphy.json import save_json

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    onnx.save(model, "original.onnx")
    constant = next(node for node in model.graph.node if node.output[0] == EPSILON)
    constant.attribute[0].t.CopyFrom(numpy_helper.from_array(np.array(1e-3, np.float32)))
    onnx.save(model, "changed.onnx")
    ids = np.random.default_rng(0).integers(0, 30000, (2, 16))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez("inputs.npz", **inputs)
    save_json([inputs], "inputs.json")
    words = [*OPDIFF, "model", "changed.onnx", "--reference", "original.onnx", "--inputs", "inputs.npz"]
    ours = [command(words, status=1) for _ in range(3)]
    assert ours[0].output.startswith(f"MISMATCH  {CULPRIT} ")
    script = REDUCE.format(shapes=" ".join(f"{name}:[2,16]" for name in inputs), check=CHECK)
    theirs = [command([POLYGRAPHY, *line.split()]) for line in script.strip().splitlines()]
    reduced = [node.name for node in onnx.load("reduced.onnx").graph.node]
    seconds, their_seconds = statistics.median(one.seconds for one in ours), sum(one.seconds for one in theirs)
    header("A changed epsilon in MiniLM", "Seconds", "This / opdiff", "Nodes named", "The changed one is among them")
    row("`opdiff model`", seconds, 1, 1, "yes")
    row(
        "Polygraphy, four commands",
        their_seconds,
        their_seconds / seconds,
        len(reduced),
        "yes" if CULPRIT in reduced else "no",
    )


def stack(layers: int, width: int) -> str:
    """Products and activations in turn, with the weights as external data."""
    rng, nodes, weights, name = np.random.default_rng(0), [], [], f"{layers}-{width}"
    with open(f"{name}.data", "wb") as file:
        for index in range(layers):
            weight = onnx.TensorProto(name=f"w{index}", dims=[width, width], data_type=1, raw_data=b"0")
            onnx.external_data_helper.set_external_data(weight, f"{name}.data", file.tell(), 4 * width**2)
            weight.ClearField("raw_data")
            file.write((rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)).data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"y{index}"]))
            nodes.append(helper.make_node("Sigmoid", [f"y{index}"], [f"x{index + 1}"]))
    ends = ([helper.make_tensor_value_info(f"x{index}", 1, [4, width])] for index in (0, layers))
    graph = helper.make_graph(nodes, "stack", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), f"{name}.onnx")
    return f"{name}.onnx"


def growth() -> None:
    files = {layers: stack(layers, 64) for layers in (1, 250, 2500)}
    seconds = medians({str(n): lambda n=n: command([*OPDIFF, "model", files[n]]) for n in files}, 3)
    header("Nodes", "Seconds", "Beyond start-up, ms a node")
    for layers in (250, 2500):
        row(f"{2 * layers:,}", seconds[str(layers)], 1000 * (seconds[str(layers)] - seconds["1"]) / (2 * layers))


def memory() -> None:
    file = stack(34, 4096)
    size, ran = Path(file).with_suffix(".data").stat().st_size / MB, command([*OPDIFF, "model", file], watch=True)
    header("Model's MB", "Peak MB, with the worker", "3 times the model and 1 GB", "Seconds")
    row(round(size), round(ran.total_mb), round(3 * size + 1024), ran.seconds)


def activations() -> None:
    import torch
    from audit_models import FirstOutput, pretrained

    encoder = FirstOutput(pretrained("openai/whisper-tiny")().encoder, ["input_features"]).eval()
    torch.onnx.export(encoder, (torch.ones(1, 80, 3000),), "whisper.onnx", opset_version=17, dynamo=False)
    ran = command([*OPDIFF, "model", "whisper.onnx"], watch=True)
    header("The whisper-tiny encoder's MB", "Peak MB, with the worker", "Seconds")
    row(round(Path("whisper.onnx").stat().st_size / MB), round(ran.total_mb), ran.seconds)


def main() -> None:
    locating()
    growth()
    memory()
    activations()

"""Exports a transformers 5 model with its KV cache, in Optimum's layout: python export_onnx.py MODEL FOLDER.

The exporter takes only tensors, so each graph is a wrapper that makes the cache object inside.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf

PAST, PRESENT = "past_key_values", "present"


class Wrapper(torch.nn.Module):
    def __init__(self, model: Any, names: list[str], step: Any) -> None:
        super().__init__()
        self.model, self.names, self.step = model, names, step

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return tuple(self.step(self.model, dict(zip(self.names, tensors))).values())


def cache_of(given: dict[str, Any], side: str) -> Any:
    cache = hf.DynamicCache()
    for layer in range(sum(name.endswith(f".{side}key") for name in given)):
        cache.update(given[f"{PAST}.{layer}.{side}key"], given[f"{PAST}.{layer}.{side}value"], layer)
    return cache


def flattened(cache: Any, side: str) -> dict[str, Any]:
    layers = [(index, layer) for index, layer in enumerate(cache.layers) if layer.keys is not None]
    return {f"{PRESENT}.{i}.{side}{part}": getattr(one, f"{part}s") for i, one in layers for part in ("key", "value")}


def causal(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    plain = {name: x for name, x in given.items() if not name.startswith(PAST)}
    result = model(**plain, past_key_values=cache_of(given, ""), use_cache=True)
    return {"logits": result.logits, **flattened(result.past_key_values, "")}


def encoder(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    return {"last_hidden_state": model.get_encoder()(**given)[0]}


def decoder(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    cache = hf.EncoderDecoderCache(cache_of(given, "decoder."), cache_of(given, "encoder."))
    states = hf.modeling_outputs.BaseModelOutput(given["encoder_hidden_states"])
    logits = model(
        decoder_input_ids=given["input_ids"], encoder_outputs=states, past_key_values=cache, use_cache=True
    ).logits
    cross = {} if len(given) > 2 else flattened(cache.cross_attention_cache, "encoder.")
    return {"logits": logits, **flattened(cache.self_attention_cache, "decoder."), **cross}


def write(model: Any, step: Any, given: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns the example's outputs."""
    outputs = step(model, given)
    axes = [
        {} if name == "pixel_values" else {2 if name.startswith(PAST) else 1: torch.export.Dim.AUTO} for name in given
    ]
    names = {"input_names": list(given), "output_names": list(outputs)}
    wrapper = Wrapper(model, list(given), step).eval()
    torch.onnx.export(
        wrapper, (list(given.values()),), path, dynamo=True, dynamic_shapes=(axes,), verbose=False, **names
    )
    return outputs


def as_past(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name.replace(PRESENT, PAST): x.contiguous() for name, x in outputs.items() if name != "logits"}


@torch.no_grad()
def export(name: str, folder: Path) -> None:
    config = hf.AutoConfig.from_pretrained(name)
    takes_images = config.model_type == "vision-encoder-decoder"
    loader = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    model = (hf.VisionEncoderDecoderModel if takes_images else loader).from_pretrained(
        name, attn_implementation="eager"
    )
    folder.mkdir(parents=True, exist_ok=True)
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    first, later = torch.tensor([[2, 3, 4]]), torch.tensor([[5, 6]])
    if not config.is_encoder_decoder:
        given = {"input_ids": later, "attention_mask": torch.ones(1, 5, dtype=torch.int64), "position_ids": later - 2}
        write(model, causal, given | as_past(causal(model, {"input_ids": first})), folder / "model.onnx")
        return
    if takes_images:
        size = config.encoder.image_size
        source = {"pixel_values": torch.zeros(1, 3, *(size if isinstance(size, list | tuple) else (size, size)))}
    else:
        source = {"input_ids": torch.tensor([[3, 4, 5, 6, 7, 8, 9]])}
    states = write(model, encoder, source, folder / "encoder_model.onnx")["last_hidden_state"]
    given = {"input_ids": first, "encoder_hidden_states": states}
    past = as_past(write(model, decoder, given, folder / "decoder_model.onnx"))
    write(model, decoder, {**given, "input_ids": later, **past}, folder / "decoder_with_past_model.onnx")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))

"""`opdiff generate --weights`: what quantization costs, apart from what an engine adds."""

import json
from pathlib import Path

import llama_cpp
import pytest
import tiny_models
import torch
import transformers as hf
from doubles.openai_server import Double, serving
from safetensors.torch import load_file, save_file

COMMAND = ("generate", "reference", "--prompts", "prompts.txt", "--max-new-tokens", 20)


@pytest.fixture
def original(project, tmp_path):
    tiny_models.prompts("causal", tmp_path)
    return tiny_models.llama("reference")[0]


def engine_on(file):
    config = hf.AutoConfig.from_pretrained("reference")
    model = hf.AutoModelForCausalLM.from_pretrained(".", gguf_file=file, config=config, dtype=torch.float32)
    return Double(model.requires_grad_(False), tiny_models.tokenizer())


def test_the_cost_is_the_kl_divergence_and_has_a_limit(cli, project, original):
    file = llama_cpp.write_gguf(original, "model.gguf", "Q4_0")
    project("prompts.txt", "Hi")
    project("tight.yaml", "generation: {quantization_kl: 0.001}")
    ran = cli(*COMMAND, "--weights", file, "--max-new-tokens", 1, "--tolerances", "tight.yaml")
    assert (ran.status, ran.data["cause"]) == (1, "quantization"), ran.out + ran.err
    ids = tiny_models.tokenizer()("Hi", return_tensors="pt").input_ids
    first, second = (model(ids).logits[0, -1].log_softmax(-1) for model in (original, engine_on(file).model))
    expected = torch.nn.functional.kl_div(second, first, log_target=True, reduction="sum")
    assert ran.data["generation"]["cost"]["kl"] == pytest.approx(float(expected), rel=1e-3)
    project("wide.yaml", "generation: {quantization_kl: 5}")
    assert cli(*COMMAND, "--candidate", file, "--tolerances", "wide.yaml").status == 0


def test_a_fault_smaller_than_the_quantization_needs_the_weights(cli, original):
    engine = engine_on(llama_cpp.write_gguf(original, "model.gguf", "Q4_0"))
    with serving(engine) as url:
        assert cli(*COMMAND, "--server", url, "--weights", "model.gguf").data["cause"] == "quantization"
        assert "give --weights or --bits" in cli(*COMMAND, "--server", url).out
        engine.model.model.layers[1].mlp.down_proj.weight.mul_(1.2)
        assert cli(*COMMAND, "--server", url, "--bits", 4).status == 3
        assert cli(*COMMAND, "--server", url, "--weights", "model.gguf").data["cause"] == "model"


def without_a_row(weight):
    weight = weight.copy()
    weight[7] = 0
    return weight


@pytest.mark.parametrize(
    ("kind", "tensor", "change"),
    [
        ("Q4_0", "model.layers.1.self_attn.q_proj.weight", lambda weight: llama_cpp.interleaved(weight, 2)),
        ("Q4_0", "model.embed_tokens.weight", without_a_row),
        ("Q8_0", "model.layers.0.mlp.up_proj.weight", lambda weight: weight * 1.03),
        ("Q4_0", "model.layers.0.mlp.up_proj.weight", lambda weight: weight * 1.06),
        ("F16", "model.norm.weight", lambda weight: weight * 1.01),
    ],
)
def test_a_badly_converted_tensor_is_the_model_and_is_named(cli, original, kind, tensor, change):
    llama_cpp.write_gguf(
        original, "model.gguf", kind, lambda name, weight: change(weight) if name == tensor else weight
    )
    ran = cli(*COMMAND, "--weights", "model.gguf")
    assert (ran.status, ran.data["cause"]) == (1, "model"), ran.out + ran.err
    assert ran.data["generation"]["detail"].startswith(tensor)


def save_in_float8(folder, wrong_scale=""):
    """A checkpoint in transformers' fine-grained FP8 format, with one block a tensor."""
    tiny_models.llama(folder)
    tensors = load_file(f"{folder}/model.safetensors")
    for name in [name for name in tensors if "proj" in name]:
        scale = tensors[name].abs().max() / 448
        tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scale.reshape(1, 1) * (1.5 if name == wrong_scale else 1)
    save_file(tensors, f"{folder}/model.safetensors")
    config = Path(folder, "config.json")
    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": scheme}))


@pytest.mark.parametrize("option", ["--weights", "--candidate"])
def test_a_checkpoint_that_transformers_dequantizes_has_a_cost(cli, original, option):
    save_in_float8("float8")
    ran = cli(*COMMAND, option, "float8")
    assert ran.status == 0, ran.out + ran.err
    assert 0 < ran.data["generation"]["cost"]["kl"] < 0.05
    wrong = "model.layers.1.mlp.up_proj.weight"
    save_in_float8("wrong", wrong)
    assert cli(*COMMAND, option, "wrong").data["generation"]["detail"].startswith(wrong)


@pytest.mark.parametrize("changed", ["0.mlp.up_proj", "proj", "norm"])
def test_a_changed_checkpoint_of_floats_is_no_quantization(cli, original, changed):
    for name, weight in original.named_parameters():
        weight.mul_(1.04 if changed in name else 1)
    original.save_pretrained("changed")
    assert cli(*COMMAND, "--weights", "changed").data["cause"] == "model"


@pytest.mark.parametrize(("length", "named"), [(0, "not a whole GGUF"), (30_000, "not a whole GGUF"), (None, "other")])
def test_a_bad_file_of_weights_is_refused(cli, project, original, length, named):
    model = original if length is not None else tiny_models.llama("wider", intermediate_size=256)[0]
    data = Path(llama_cpp.write_gguf(model, "other.gguf", "Q8_0")).read_bytes()
    ran = cli(*COMMAND, "--weights", project("other.gguf", data[:length]))
    assert ran.status == 2, ran.out + ran.err
    assert named in ran.err

"""`opdiff generate` on tiny models: each cause, each kind of model, and the candidates that it drives."""

import runpy
import shutil
import signal
import weakref
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import tiny_models
import torch
import transformers as hf
from tiny_models import END, KINDS, save

from opdiff.core.errors import UsageError
from opdiff.generation import encoding
from opdiff.generation.checkpoint import Checkpoint
from opdiff.generation.prompts import Prompt
from opdiff.generation.torch_decoder import TorchDecoder

ROOT = Path(__file__).parents[1]


@pytest.fixture
def generate(cli, tmp_path):
    def run(kind, *words, **settings):
        save(kind, "reference", **settings)
        tiny_models.prompts(kind, tmp_path)
        ran = cli("generate", "reference", "--prompts", "prompts.txt", "--max-new-tokens", 40, *words)
        assert len(ran.out.splitlines()) < 20
        ran.found = ran.data and ran.data["generation"]
        return ran

    return run


def own_tokens(kind="causal"):
    """What the reference generates for the first prompt."""
    ids = tiny_models.tokenizer()("Once upon a time", return_tensors="pt").input_ids
    return (
        save(kind, "reference").generate(ids, max_new_tokens=40)[0, ids.shape[1] if kind == "causal" else 1 :].tolist()
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("words", ["--attention eager", "-d bfloat16", "-d float16 --candidate reference"])
def test_an_honest_candidate_passes(generate, kind, words):
    ran = generate(kind, *words.split())
    assert ran.status == 0, ran.out
    assert ran.data["cause"] in ("same", "rounding")
    assert all(prompt["steps"] > 1 for prompt in ran.found["prompts"])


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("mixtral", {"num_local_experts": 8}, ""),
        ("mixtral", {"num_local_experts": 8}, "-d bfloat16 --attention eager"),
        ("mamba", {}, "--batch"),
        ("phi3", {"original_max_position_embeddings": 24, "rope_parameters": LONG_ROPE}, ""),
    ],
)
def test_experts_and_length_dependent_positions_raise_no_alarm(generate, monkeypatch, name, options, words):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "max_position_embeddings": 96}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 258, "initializer_range": 0.15}
    config = hf.AutoConfig.for_model(name, **sizes, **options, **tiny_models.TOKENS)
    monkeypatch.setitem(KINDS, name, lambda: hf.AutoModelForCausalLM.from_config(config))
    ran = generate(name, *words.split())
    assert ran.status == 0, ran.out


def test_one_wrong_expert_among_many_is_found(generate, monkeypatch):
    config = tiny_models.llama_config().to_diff_dict() | {"model_type": "mixtral", "num_local_experts": 32}
    monkeypatch.setitem(KINDS, "mixtral", lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**config)))
    save("mixtral", "candidate", lambda model: model.model.layers[1].mlp.experts.down_proj[3].zero_())
    ran = generate("mixtral", "--candidate", "candidate", "-d", "bfloat16")
    assert ran.status == 1, ran.out
    assert "experts.down_proj differs" in ran.out
    save("mixtral", "candidate", lambda model: [weight.copy_(weight.half()) for weight in model.parameters()])
    assert generate("mixtral", "--candidate", "candidate", "-d", "bfloat16").status == 0


def test_logits_are_dropped_as_the_steps_go_by(generate, monkeypatch):
    made, most, advance = [], [], TorchDecoder.advance

    def watched(*arguments):
        logits = advance(*arguments)
        made.append((weakref.ref(logits), len(logits)))
        most.append(sum(rows for kept, rows in made if kept() is not None))
        return logits

    monkeypatch.setattr(TorchDecoder, "advance", watched)
    monkeypatch.setattr("opdiff.generation.walk._BLOCK", 4)
    assert generate("causal").status == 0
    assert sum(rows for _, rows in made) > 300 and 8 <= max(most) <= 6 * 4


def test_a_tie_that_rounding_makes_is_rounding(generate):
    def twin(model):  # a token whose logit is a hair above that of the first choice, and which comes later
        model.lm_head.weight[first] = model.lm_head.weight[first].bfloat16()
        model.lm_head.weight[-1] = model.lm_head.weight[first] * 1.0001

    first = own_tokens()[0]
    ran = generate("causal", "-d", "bfloat16", change=twin)
    assert (ran.status, ran.data["cause"]) == (0, "rounding")
    assert "float32 output head" in ran.out and ">>>" in ran.out
    assert ran.found["prompts"][0]["split"]["step"] == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wrong_attention_scale_is_the_model_and_names_its_module(generate, dtype):
    save("causal", "candidate", lambda model: setattr(model.config, "scale_attn_by_inverse_layer_idx", True))
    ran = generate("causal", "--candidate", "candidate", "-d", dtype)
    assert (ran.status, ran.data["cause"], ran.found["module"]) == (1, "model", "transformer.h.1.attn")
    assert "scale_attn_by_inverse_layer_idx is True" in ran.out


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("kernel", "module"), [("scaled_dot_product_attention", "attn"), ("layer_norm", "ln_1")])
def test_a_fault_in_torchs_own_kernel_does_not_widen_its_budget(generate, monkeypatch, dtype, kernel, module):
    right = getattr(torch.nn.functional, kernel)

    def wrong(x, *others, **options):
        return right(x, *others, **options) * (1.05 if x.dtype == getattr(torch, dtype) else 1)

    monkeypatch.setattr(torch.nn.functional, kernel, wrong)
    ran = generate("causal", "-d", dtype)
    assert ran.status == 1, ran.out
    assert ran.found["module"] == f"transformer.h.0.{module}"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_honest_run_is_as_noisy_as_torchs_own_kernels(generate, kind, dtype):
    ran = generate(kind, "-d", dtype, "--batch")
    assert ran.status == 0, ran.out
    assert 0.5 < ran.found["error"] / ran.found["noise"] < 1.6


def test_padding_that_leaks_into_a_batch_is_found(generate, monkeypatch):
    right = torch.nn.functional.scaled_dot_product_attention

    def ignores_the_padding(query, key, value, attn_mask=None, **options):
        if len(query) == 1:
            return right(query, key, value, attn_mask, **options)
        return right(query, key, value, is_causal=query.shape[2] > 1)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", ignores_the_padding)
    assert generate("causal").status == 0
    assert generate("causal", "--batch").out.startswith("MODEL  only in a batch")


def test_a_fault_that_changes_no_text_is_still_found(generate):
    save("causal", "candidate", lambda model: model.transformer.ln_f.weight.mul_(1.001))
    ran = generate("causal", "--candidate", "candidate")
    assert (ran.status, ran.data["cause"], ran.found["module"]) == (1, "model", "transformer.ln_f")
    assert "0 of 4 texts differ" in ran.out


@pytest.mark.parametrize("kind", ["text", "image"])
@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_the_encoder_is_told_from_the_decoder(generate, kind, part):
    def change(model):
        linear = [one for name, one in model.named_modules() if type(one) is torch.nn.Linear and name.startswith(part)]
        linear[2].weight.mul_(1.05)

    save(kind, "candidate", change)
    ran = generate(kind, "--candidate", "candidate")
    assert (ran.data["cause"], ran.found["part"], ran.found["module"].split(".")[0]) == ("model", part, part)


def settings_that_matter(tokens):
    return {
        "repetition_penalty": 1.5,
        "no_repeat_ngram_size": 1,
        "bad_words_ids": [tokens[2:4]],
        "suppress_tokens": [tokens[3]],
        "begin_suppress_tokens": [tokens[0]],
        "forced_eos_token_id": END,
        "sequence_bias": [[[7], 20.0]],
        "eos_token_id": tokens[5],
    }


@pytest.mark.parametrize("name", settings_that_matter([0] * 9))
@pytest.mark.parametrize("flag", ["--set", "--candidate-set"])
def test_a_setting_on_one_side_is_named(generate, name, flag):
    ran = generate("causal", flag, f"{name}={settings_that_matter(own_tokens())[name]}")
    assert (ran.status, ran.data["cause"], ran.found["setting"]) == (1, "decoding-config", name), ran.out


@pytest.mark.parametrize("setting", [{"min_new_tokens": 30}, {"do_sample": True}, {"num_beams": 2}])
def test_each_side_uses_its_own_generation_config(generate, setting):
    end = own_tokens()[5]
    save("causal", "candidate", eos_token_id=end, length_penalty=None, top_k=None)
    ran = generate("causal", "--candidate", "candidate", eos_token_id=end, **setting)
    assert (ran.data["cause"], ran.found["setting"]) == ("decoding-config", *setting)


def test_the_same_setting_on_both_sides_is_no_fault(generate):
    ran = generate("text", "--set", "forced_bos_token_id=9", "--candidate-set", "forced_bos_token_id=9")
    assert ran.status == 0
    assert generate("text", "--set", "forced_bos_token_id=9").found["setting"] == "forced_bos_token_id"


@pytest.mark.parametrize("kind", ["causal", "text"])
def test_the_settings_act_as_they_do_in_transformers(project, kind):
    tokens = own_tokens(kind)
    more = {"min_length": 30, "min_new_tokens": 9, "exponential_decay_length_penalty": (3, 1.5)}
    each = [{name: value} for name, value in settings_that_matter(tokens).items()]
    each += [{name: value, "eos_token_id": tokens[3]} for name, value in more.items()]
    each += [{"encoder_repetition_penalty": 3.0}, {"encoder_no_repeat_ngram_size": 1}]
    each += [{"forced_bos_token_id": 9, "begin_suppress_tokens": tokens}]
    checkpoint = Checkpoint("reference", False)
    model = checkpoint.model("float32")
    for settings in each:
        rules = checkpoint.rules(settings)
        encoded = encoding.encode(checkpoint, Prompt("", Path(), "Once upon a time"), rules, 20)
        theirs = model.generate(torch.tensor(encoded.inputs["input_ids"]), max_new_tokens=20, **settings)
        ours = [step.token for step in TorchDecoder(model).decode(encoded, rules, 20)]
        assert ours == theirs[0, len(encoded.start) :].tolist(), settings


def test_other_token_ids_are_reported_before_anything_else(generate):
    save("causal", "candidate", lambda model: model.transformer.ln_f.weight.mul_(2))
    tiny_models.tokenizer(bos_token="</s>", add_bos_token=True).save_pretrained("candidate")
    ran = generate("causal", "--candidate", "candidate")
    assert (ran.status, ran.found["part"]) == (1, "inputs")
    assert ran.out.startswith("MODEL  the token ids differ at position 0")


def test_other_pixel_values_are_reported(generate):
    save("image", "candidate")
    hf.ViTImageProcessorPil(size={"height": 16, "width": 16}, resample=3).save_pretrained("candidate")
    assert generate("image", "--candidate", "candidate").out.startswith("MODEL  the pixel values differ")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, export = tmp_path_factory.mktemp("exports"), runpy.run_path(str(ROOT / "examples/export_onnx.py"))["export"]

    def exported(kind):
        if not (folder / kind).exists():
            save(kind, folder / "source" / kind)
            export(str(folder / "source" / kind), folder / kind)
        return shutil.copytree(folder / kind, "export")

    return exported


def spoil(path, op):
    """Scales the output of the graph's first such node."""
    model = onnx.load(path)
    index, node = next((index, node) for index, node in enumerate(model.graph.node) if node.op_type == op)
    model.graph.initializer.append(onnx.helper.make_tensor("factor", onnx.TensorProto.FLOAT, [], [1.05]))
    model.graph.node.insert(index + 1, onnx.helper.make_node("Mul", ["unspoilt", "factor"], [node.output[0]]))
    node.output[0] = "unspoilt"
    onnx.save(model, path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_an_onnx_export_passes(generate, exports, kind):
    ran = generate(kind, "--candidate", exports(kind))
    assert (ran.status, ran.data["checks"][0]["backend"]) == (0, "onnxruntime"), ran.out


@pytest.mark.parametrize(
    ("file", "part", "path"),
    [("encoder_model", "encoder", "both"), ("decoder_with_past_model", "decoder", "cached")],
)
@pytest.mark.slow
def test_a_fault_in_an_export_is_placed(generate, exports, file, part, path):
    spoil(f"{exports('text')}/{file}.onnx", "Softmax")
    ran = generate("text", "--candidate", "export", "-b", "onnxruntime:optimizer=off")
    assert (ran.data["cause"], ran.found["part"], ran.found["path"]) == ("model", part, path)


@pytest.mark.parametrize(("words", "seconds"), [((), 600), (("--timeout", "5"), 5)])
def test_tensorrt_llm_has_longer_to_start_unless_a_timeout_is_given(generate, monkeypatch, words, seconds):
    def refuse(request, *_):
        raise UsageError(f"it has {request.limits.seconds:g} s")

    monkeypatch.setattr("opdiff.cli.generate_setup.InTensorRtLlm", refuse)
    assert f"it has {seconds} s" in generate("causal", "-b", "tensorrt-llm", *words).err


@pytest.mark.parametrize("kind", ["causal", "text"])
@pytest.mark.slow
def test_tensorrt_llm_through_its_double(generate, kind):
    words = ["--cases", ROOT / "tests/doubles", "-b", "tensorrt-llm-double", "-d", "float32"]
    ran = generate(kind, *words, repetition_penalty=1.5)
    assert ran.status == 0, ran.out
    assert "has not run on its hardware" in ran.out
    ran = generate(kind, *words, "--set", f"bad_words_ids=[[{own_tokens(kind)[3]}]]")
    assert (ran.data["cause"], ran.found["setting"], ran.found["error"] is None) == (
        "decoding-config",
        "bad_words_ids",
        False,
    )


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--candidate ./absent", "absent is not a folder"),
        ("--max-new-tokens 90", "prompts.txt:1 is too long"),
        ("--set repetition_penalti=2", "repetition_penalty"),
        ("--set repetition_penalty=-2", "repetition_penalty=-2"),
        ("--set bad_words_ids=[[999]]", "bad_words_ids"),
        ("--candidate wider", "the vocabularies differ"),
        ("-b openvino", "--recording"),
        ("--json reference/config.json", "is an input"),
    ],
)
def test_bad_input_is_refused_with_its_cause(generate, words, named):
    save("causal", "wider", lambda model: model.resize_token_embeddings(300, mean_resizing=False))
    ran = generate("causal", *words.split())
    assert ran.status == 2
    assert named in ran.err


def test_a_models_own_code_runs_only_when_asked(generate, project, tmp_path):
    def with_code(model):
        model.config.auto_map = {"AutoModelForCausalLM": "own.Own"}

    save("causal", "candidate", with_code)
    code = f"import transformers\nopen({str(tmp_path / 'ran')!r}, 'w')\nclass Own(transformers.GPT2LMHeadModel): pass\n"
    project("candidate/own.py", code)
    generate("causal", "--candidate", "candidate")
    assert not Path("ran").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
        assert generate("causal", "--candidate", "candidate", "--trust-remote-code").status == 0
    assert Path("ran").exists()


def test_a_kernel_that_the_configuration_names_is_remote_code_too(generate):
    save("causal", "candidate")
    config = Path("candidate/config.json")
    config.write_text(config.read_text().replace("{", '{"attn_implementation": "nobody/kernel",', 1))
    ran = generate("causal", "--candidate", "candidate")
    assert ran.status == 2
    assert "nobody/kernel, which runs only with --trust-remote-code" in ran.err


def test_an_accepted_difference_is_a_known_issue(generate, cli):
    words = ("causal", "--candidate-set", "repetition_penalty=5")
    assert generate(*words).status == 1
    Path("last-run.json").rename("run.json")
    assert cli("accept", "run.json").status == 0
    ran = generate(*words)
    assert ran.status == 0, ran.out
    assert "known as" in ran.out
    assert generate("causal", "--candidate-set", "no_repeat_ngram_size=1").status == 1


def test_a_reference_whose_weights_did_not_load_is_refused(cli, tmp_path):
    save("causal", "reference")
    tiny_models.prompts("causal", tmp_path)
    weights = safetensors.torch.load_file("reference/model.safetensors")
    weights["other"] = weights.pop(next(name for name in weights if "mlp" in name))
    safetensors.torch.save_file(weights, "reference/model.safetensors")
    ran = cli("generate", "reference", "--prompts", "prompts.txt", "-d", "bfloat16")
    assert ran.status == 2
    assert "lacks 1 weight" in ran.err


def test_a_signal_leaves_a_report_that_says_so(cli, tmp_path, monkeypatch):
    save("causal", "reference")
    tiny_models.prompts("causal", tmp_path)
    monkeypatch.setattr(TorchDecoder, "begin", lambda *_: signal.raise_signal(signal.SIGTERM))
    ran = cli("generate", "reference", "--prompts", "prompts.txt", "-d", "bfloat16", "--html", "run.html")
    assert ran.status == 130
    assert ran.data["interrupted"]
    assert Path("run.html").exists()

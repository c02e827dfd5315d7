"""Recordings as the candidate of `opdiff generate`, made with transformers' own `generate`; and prompt files."""

import json

import numpy as np
import pytest
import tiny_models
import torch
from tiny_models import save

from opdiff.core.errors import UsageError
from opdiff.generation import prompts

FORMS = ["text", "token_ids", "logprobs", "logits"]
NOT_ASCII = [index for token, index in tiny_models.tokenizer().get_vocab().items() if not token.isascii()]


def in_ascii(model):
    """Single bytes beyond ASCII are no text."""
    model.lm_head.weight[NOT_ASCII] = 0


@pytest.fixture
def recorded(cli, project, tmp_path):
    def run(form, *words, change=lambda model: None, dtype=torch.float32, **settings):
        model, tokenizer, entries = save("causal", "reference", in_ascii), tiny_models.tokenizer(), []
        change(model)
        for number, line in enumerate(tiny_models.prompts("causal", tmp_path)):
            ids = tokenizer(line, return_tensors="pt").input_ids
            asked = {"max_new_tokens": 40, "output_logits": True, "return_dict_in_generate": True, **settings}
            made = model.to(dtype).generate(ids, **asked)
            tokens, logits = made.sequences[0, ids.shape[1] :], torch.cat(made.logits)
            np.save(f"{number}.npy", logits)
            logprobs = [round(value, 4) for value in logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()]
            forms = {
                "text": {"text": tokenizer.decode(made.sequences[0], skip_special_tokens=True)},
                "token_ids": {"token_ids": made.sequences[0].tolist()},
                "logprobs": {"token_ids": tokens.tolist(), "logprobs": logprobs},
                "logits": {"token_ids": tokens.tolist(), "logits": f"{number}.npy"},
            }
            entries.append(json.dumps(forms[form]))
        project("engine.jsonl", "\n".join(entries).encode())
        ran = cli("generate", "reference", "--prompts", "prompts.txt", "--recording", "engine.jsonl", *words)
        ran.found = ran.data and ran.data["generation"]
        return ran

    return run


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_honest_recording_passes_and_says_what_it_cannot_show(recorded, form, dtype):
    ran = recorded(form, "-d", dtype, dtype=getattr(torch, dtype))
    assert ran.status == 0, ran.out
    assert ("stays unseen" in ran.out) == (form in ("text", "token_ids"))


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_model_is_not_excused(recorded, form):
    ran = recorded(form, change=lambda model: model.transformer.h[0].attn.c_attn.weight[:, :32].mul_(8))
    assert (ran.status, ran.data["cause"]) == (1, "model"), ran.out


@pytest.mark.parametrize(("form", "status"), [*zip(FORMS, [0, 0, 1, 1])])
def test_only_scores_show_a_fault_that_changes_no_token(recorded, form, status):
    assert recorded(form, change=lambda model: model.transformer.ln_f.weight.mul_(1.01)).status == status


@pytest.mark.parametrize("form", FORMS)
def test_a_setting_that_the_engine_lacks_is_named(recorded, form):
    ran = recorded(form, "--set", "repetition_penalty=1.3")
    assert (ran.data["cause"], ran.found["setting"]) == ("decoding-config", "repetition_penalty"), ran.out


@pytest.mark.parametrize("form", ["token_ids", "logits"])
@pytest.mark.parametrize("setting", [{"repetition_penalty": 1.37}, {"no_repeat_ngram_size": 2}])
def test_a_setting_that_only_the_engine_has_is_inferred(recorded, form, setting):
    ran = recorded(form, **setting)
    assert (ran.data["cause"], ran.found["setting"]) == ("decoding-config", *setting), ran.out


def test_sampling_is_told_from_the_model_only_by_scores(recorded):
    assert recorded("logprobs", do_sample=True).found["setting"] == "do_sample"
    ran = recorded("token_ids", do_sample=True)
    assert ran.status == 1 and "sampling, beam search or other preprocessing would look the same" in ran.out


def test_a_recording_that_stops_early_is_found_given_the_limit(recorded):
    assert recorded("token_ids", max_new_tokens=10).status == 0
    assert recorded("token_ids", "--max-new-tokens", 40, max_new_tokens=10).found["setting"] == "eos_token_id"


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ('{"token_ids": [999]}', "the vocabularies differ"),
        ('{"token_ids": [5, 6], "logprobs": [-1.0]}', "1 logprobs for 2"),
        ('{"token_ids": [5], "logits": [[1.0, 2.0]]}', "the vocabularies differ"),
        ('{"text": "a"}\n{"text": "b"}', "2 entries, for 1 prompts"),
        ('{"output": "a"}', 'needs "token_ids" or "text"'),
        ('{"token_ids": [5], "log_probs": [-1.0]}', "did you mean 'logprobs'"),
        ('{"text": "a", "prompt": "another"}', "another prompt"),
    ],
)
def test_a_bad_recording_is_refused(cli, project, entry, named):
    save("causal", "reference")
    ran = cli("generate", "reference", "--prompts", project("p.txt", "Hi"), "--candidate", project("r.jsonl", entry))
    assert ran.status == 2
    assert named in ran.err


def judge(cli, project, entries, *words):
    recording = project("r.jsonl", "\n".join(map(json.dumps, entries)).encode())
    return cli("generate", "reference", "--prompts", "prompts.txt", "--recording", recording, *words)


@pytest.mark.parametrize("kind", ["causal", "text"])
@pytest.mark.parametrize("form", ["ids", "text"])
def test_a_padded_batch_passes_as_it_comes(cli, project, tmp_path, kind, form):
    model, tokenizer = save(kind, "reference", in_ascii), tiny_models.tokenizer()
    side = "left" if kind == "causal" else "right"
    batch = tokenizer(tiny_models.prompts(kind, tmp_path), padding=True, padding_side=side, return_tensors="pt")
    made = model.generate(batch.input_ids, attention_mask=batch.attention_mask, max_new_tokens=12)
    entries = [
        {"token_ids": row.tolist(), "prompt_token_ids": ids.tolist()} if form == "ids" else tokenizer.decode(row)
        for row, ids in zip(made, batch.input_ids)
    ]
    ran = judge(cli, project, entries, "--max-new-tokens", 12)
    assert (ran.status, ran.data["cause"]) == (0, "same"), ran.out


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_log_probability_that_is_no_number_is_the_model(cli, project, recorded, tmp_path, value):
    recorded("logprobs")
    entries = [*map(json.loads, (tmp_path / "engine.jsonl").read_text().splitlines())]
    entries[1]["logprobs"][4] = value
    assert judge(cli, project, entries).out.startswith("MODEL  the logits are NaN or infinite, first at step 4")


def test_a_word_that_only_starts_like_the_references_is_a_difference(cli, project):
    def always_a(model):
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.fill_(1)
        model.lm_head.weight[tokenizer.convert_tokens_to_ids("a")] = 1

    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens(["ab"])
    save(
        "causal", "reference", lambda model: (model.resize_token_embeddings(259, mean_resizing=False), always_a(model))
    )
    tokenizer.save_pretrained("reference")
    project("prompts.txt", "Hi")
    assert judge(cli, project, ["aaaa"]).status == 0
    assert judge(cli, project, ["aaaab"]).status == 1


@pytest.mark.parametrize("text", ["é", "東京", "\n", " x", "x ."])
def test_a_text_that_the_tokenizer_would_split_otherwise_passes(cli, project, text):
    """The model writes it over and over, a byte at a time, and the tokenizer has one token for two of it."""

    def cycle(model):
        model.resize_token_embeddings(259, mean_resizing=False)
        for block in model.transformer.h:
            block.attn.c_proj.weight.zero_(), block.mlp.c_proj.weight.zero_()
        model.transformer.wte.weight.zero_()
        model.transformer.wte.weight[ids, range(len(ids))] = 1
        model.transformer.wpe.weight.copy_(20 * torch.eye(32)[(torch.arange(96) - 1) % len(ids)])

    tokenizer = tiny_models.tokenizer(clean_up_tokenization_spaces=True)
    ids = tokenizer(text).input_ids
    tokenizer.add_tokens([2 * text])
    save("causal", "reference", cycle)
    tokenizer.save_pretrained("reference")
    project("prompts.txt", "Hi")
    ran = judge(cli, project, [4 * text.replace(" .", ".")], "--max-new-tokens", 4 * len(ids))
    assert (ran.status, ran.data["generation"]["prompts"][0]["steps"]) == (0, 4 * len(ids)), ran.out
    assert judge(cli, project, [2 * text + "ü!"], "--max-new-tokens", 40).status == 1


TEXTS = ["Grüße aus Köln ", "東京は\u2028晴れ", "{braces} and \\n", "  مرحبا"]


@pytest.mark.parametrize("name", ["plain.txt", "objects.jsonl", "objects.txt", "strings.jsonl"])
@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r\n \r\n\r\n")])
def test_prompts_read_as_meant(project, name, mark, end):
    forms = {"plain": str, "objects": lambda text: json.dumps({"prompt": text, "id": 1}), "strings": json.dumps}
    content = mark + "".join(forms[name.split(".")[0]](text) + end for text in TEXTS)
    assert [prompt.text for prompt in prompts.read(project(name, content.encode()))] == TEXTS


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("é".encode("cp1252"), "not UTF-8"),
        ("a".encode("utf-16-le"), "not UTF-8"),
        (b"\n", "no prompt"),
        (b'{"prompt": "a"}\nb', ":2 is not JSON"),
    ],
)
def test_a_bad_prompts_file_is_refused(project, content, named):
    with pytest.raises(UsageError, match=named):
        prompts.read(project("prompts.txt", content))

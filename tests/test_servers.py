"""`opdiff generate --server` on a double of each server's dialect, and servers' replies as recordings."""

import json
import re
import socket
import threading
from pathlib import Path
from urllib.parse import quote

import pytest
import tiny_models
import torch
import transformers as hf
from doubles.openai_server import OWNERS, Double, serving
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from opdiff.core.errors import UsageError
from opdiff.generation.serving import tokens
from opdiff.generation.serving.client import Address
from opdiff.generation.serving.served_model import ServedModel

KEY = "sk-0123/secret-key"
COMMAND = ("generate", "reference", "--prompts", "prompts.txt")


@pytest.fixture
def double(project, tmp_path):
    tiny_models.prompts("causal", tmp_path)
    return Double(*tiny_models.llama("reference"))


@pytest.fixture
def ask(cli, double):
    def run(*words, server=double, path=""):
        with serving(server) as url:
            ran = cli(*COMMAND, "--server", url + path, "--max-new-tokens", 20, *words)
        assert len(ran.out.splitlines()) < 20
        ran.found = ran.data and ran.data["generation"]
        return ran

    return run


@pytest.mark.parametrize("dialect", OWNERS)
@pytest.mark.parametrize("words", [(), ("--chat",)])
def test_each_dialect_passes_and_shows_a_fault_that_changes_no_token(ask, double, dialect, words):
    double.dialect = dialect
    ran = ask("-d", "float32", *words)
    assert ran.status == 0, ran.out + ran.err
    assert ("only a double" in ran.out) == (dialect != "plain")
    double.model.model.norm.weight.mul_(1.002)
    ran = ask("-d", "float32", *words)
    assert ran.found["cause"] == "model", ran.out
    assert "0 of 4 texts differ" in ran.out


@pytest.mark.parametrize("dialect", OWNERS)
def test_a_servers_own_penalty_is_named(ask, double, dialect):
    double.dialect, double.defaults = dialect, {"repetition_penalty": 1.2}
    ran = ask()
    assert (ran.found["cause"], ran.found["setting"]) == ("decoding-config", "repetition_penalty"), ran.out
    assert ask("--set", "repetition_penalty=1.2").status == 0
    assert ask("--candidate-set", "repetition_penalty=1").status == 0


@pytest.mark.parametrize("dialect", OWNERS)
def test_another_chat_template_is_named(ask, double, dialect):
    double.dialect = dialect
    double.tokenizer.chat_template = "[system] Be brief.\n" + tiny_models.CHAT_TEMPLATE
    ran = ask(path="/v1/chat/completions")
    assert (ran.found["cause"], ran.found["setting"]) == ("model", "chat_template"), ran.out


def test_a_rope_base_that_bfloat16_hides_is_named(ask, double):
    double.model, _ = tiny_models.llama("other", rope_parameters={"rope_type": "default", "rope_theta": 50000.0})
    ran = ask("-d", "bfloat16")
    assert ran.out.startswith("MODEL  the logits fit a rope base of 50000, and the reference has 100000"), ran.out


def test_an_error_that_only_a_coarser_dtype_explains_is_not_judged(ask, double):
    double.model = hf.AutoModelForCausalLM.from_pretrained("reference", dtype=torch.bfloat16)
    ran = ask()
    assert ran.status == 3, ran.out
    assert ran.verdicts == {"not-judged"}
    assert ask("-d", "bfloat16").status == 0
    assert ask("-d", "float32").found["cause"] == "model"


def test_tokens_that_sentencepiece_shows_alike_are_told_apart(ask, double):
    words = [f"{space}{letter}" for space in ("", "▁") for letter in "abcdefghijklmnopqrstuvwxyz"]
    pieces = ["<pad>", "</s>", "▁", *words, *(f"<0x{byte:02X}>" for byte in range(203))]
    plain = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0, byte_fallback=True))
    plain.pre_tokenizer = pre_tokenizers.Metaspace()
    plain.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    double.tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="<pad>", eos_token="</s>")
    double.tokenizer.save_pretrained("reference")
    double.dialect = "plain"
    ran = ask("-d", "float32")
    assert (ran.status, ran.found["cause"]) == (0, "same"), ran.out + ran.err


def test_the_tokens_that_llama_cpp_leaves_out_of_a_character_are_found(cli, project, double):
    """As it does, the reply lists a character of several tokens once, with the last one's id and all the bytes."""
    ids = double.tokenizer("Hi 東京").input_ids
    logprobs = double.model(torch.tensor([ids])).logits[0].log_softmax(-1)
    listed = {2: " ", 5: "東", 8: "京"}
    entries = [
        {"id": ids[at], "token": text, "bytes": list(text.encode()), "logprob": float(logprobs[at - 1, ids[at]])}
        for at, text in listed.items()
    ]
    choice = {"text": " 東京", "logprobs": {"content": entries}, "finish_reason": "length"}
    project("prompts.txt", "Hi")
    reply = project("r.json", json.dumps({"choices": [choice], "usage": {"completion_tokens": 7}}))
    found = cli(*COMMAND, "--recording", reply, "-d", "float32").data["generation"]
    assert found["prompts"][0]["candidate_text"] == " 東京"
    assert found["error"] < 1e-4


def test_a_fault_that_only_a_batch_has_is_found(ask, double):
    assert ask("--batch").status == 0
    all_here = threading.Barrier(4, action=lambda: double.model.model.norm.weight.mul_(1.5))

    def spoil_the_batch(handler, body):
        if len(double.requests) > 4:
            all_here.wait(60)

    double.requests, double.intercept = [], spoil_the_batch
    ran = ask("--batch")
    assert ran.status == 1, ran.out + ran.err
    assert ran.out.startswith("MODEL  only in a batch")
    assert [check["verdict"] for check in ran.data["checks"]] == ["pass"] * 4 + ["mismatch"] * 4


def test_images_reach_the_server_and_the_reference(ask, project, tmp_path):
    model, processor = tiny_models.llava("reference")
    first, second, _ = tiny_models.prompts("image", tmp_path)
    parts = [{"type": "image_url", "image_url": {"url": second}}, {"type": "text", "text": "And this?"}]
    lines = [{"prompt": "What is it?", "image": first}, {"messages": [{"role": "user", "content": parts}]}]
    project("prompts.txt", "\n".join(map(json.dumps, lines)))
    server = Double(model, processor.tokenizer, "trtllm-serve", processor)
    ran = ask("-d", "float32", server=server)
    assert ran.status == 0, ran.out + ran.err
    processor.image_processor.image_mean = (0.5, 0.5, 0.5)
    assert ask("-d", "float32", server=server).found["cause"] == "model"


def test_a_server_that_limits_its_alternatives_is_asked_for_fewer(ask, double):
    double.intercept = lambda handler, body: body["logprobs"] > 5 and handler.answer(400, {"error": "logprobs > 5"})
    assert ask().status == 0
    assert [body["logprobs"] for _, body in double.requests] == [20, 5, 5, 5, 5]


@pytest.mark.parametrize("dialect", OWNERS)
def test_a_server_without_log_probabilities_does_not_pass(ask, double, dialect):
    double.dialect = dialect
    double.change_reply = lambda reply: reply["choices"][0].update(logprobs=None)
    ran = ask()
    assert ran.status == 3
    assert ran.out.startswith("NOT JUDGED  the server gave no log-probabilities")


def cut_to(count):
    def cut(reply):
        (choice,) = reply["choices"]
        columns = {name: column[:count] for name, column in choice["logprobs"].items()}
        choice.update(text=choice["text"][:count], token_ids=choice["token_ids"][:count], logprobs=columns)
        reply["usage"]["completion_tokens"] = count

    return cut


def after_the_temperature(reply):
    columns = reply["choices"][0]["logprobs"]
    columns["token_logprobs"] = [0.0] * len(columns["tokens"])
    columns["top_logprobs"] = [{token: 0.0} for token in columns["tokens"]]


def with_tops(top):
    return lambda reply: reply["choices"][0]["logprobs"].update(top_logprobs=[top] * 20)


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        (cut_to(0), 1, "stops where the reference goes on"),
        (cut_to(4), 1, "stops where the reference goes on"),
        (lambda reply: reply["usage"].update(completion_tokens=40), 2, "lists only 20 of its 40"),
        (lambda reply: reply["choices"][0].update(text="garbage"), 3, "is not what its tokens spell"),
        (lambda reply: reply["choices"][0].update(text="a\ud83d"), 2, "half of a character"),
        (lambda reply: reply["choices"][0].update(text="\ufffd"), 3, "is not what its tokens spell"),
        (with_tops({"a": None}), 1, "NaN or infinite"),
        (with_tops({"no such token": 0.0}), 2, "the vocabularies differ"),
        (after_the_temperature, 3, "no log-probabilities"),
    ],
)
def test_one_odd_reply_is_no_pass(ask, double, change, status, named):
    is_for_all = change is after_the_temperature
    double.change_reply = lambda reply: (is_for_all or len(double.requests) == 2) and change(reply)
    ran = ask()
    assert ran.status == status, ran.out + ran.err
    assert named in ran.out + ran.err


def test_scores_without_alternatives_get_the_budget_of_the_checkpoints_dtype(ask, double):
    double.change_reply = with_tops({})
    assert ask().status == 0
    double.model.model.norm.weight.mul_(1.01)
    assert ask().status == 3


@pytest.mark.parametrize("spelt", [quote(KEY, safe=""), KEY.replace("/", "\\/"), KEY.replace("/", "\\u002F")])
def test_a_key_that_an_error_spells_otherwise_is_hidden(ask, double, monkeypatch, spelt):
    monkeypatch.setenv("OPDIFF_API_KEY", KEY)
    double.intercept = lambda handler, body: handler.answer(400, {"error": f"bad {spelt}"})
    assert "bad <OPDIFF_API_KEY>" in ask().err


def test_a_wrong_answer_of_a_mixture_of_experts_is_found_in_one_prompt(ask, double):
    config = hf.MixtralConfig(**{**tiny_models.llama_config().to_diff_dict(), "model_type": "mixtral"})
    right, wrong = (hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval() for _ in range(2))
    right.save_pretrained("reference")
    double.model = right
    assert ask().status == 0
    double.intercept = lambda handler, body: setattr(double, "model", wrong if body["prompt"] == "12345" else right)
    assert ask().found["cause"] == "model"


def test_a_stream_that_ends_in_an_error_is_refused(cli, project, double):
    first_event = next(as_a_stream(double.reply({"prompt": "Hi", "max_tokens": 2, "logprobs": 1})))
    project("prompts.txt", "Hi")
    assert cli(*COMMAND, "--recording", project("r.txt", first_event + 'error: {"code": 500}')).status == 2


def test_replies_that_python_printed_are_refused(cli, project, double):
    ran = cli(
        *COMMAND, "--recording", project("replies.txt", f"{double.reply({'prompt': 'a', 'max_tokens': 2})}\n" * 4)
    )
    assert ran.status == 2
    assert "is not JSON" in ran.err


def test_a_rate_limit_is_waited_for(ask, double):
    busy = {"Retry-After": 0}
    double.intercept = lambda handler, body: len(double.requests) % 2 and handler.answer(429, {}, **busy)
    assert ask().status == 0


def cut_short(handler):
    handler.answer(200, b'{"choices": [', **{"Content-Length": 99})


MISHAPS = {
    "limits the rate": (3, lambda handler: handler.answer(429, {"error": {"message": "slow"}}, **{"Retry-After": 999})),
    "dropped the connection": (1, lambda handler: None),
    "the server's log may say why": (1, cut_short),
    "answers 500: out of memory": (1, lambda handler: handler.answer(500, {"message": "out of memory"})),
    "answers 200": (1, lambda handler: handler.answer(200, None)),
    'has no "choices"': (2, lambda handler: handler.answer(200, {"id": 1})),
    "does not answer in JSON": (2, lambda handler: handler.answer(200, b"<html>")),
    "contacts only the URL": (2, lambda handler: handler.answer(307, b"", Location="/elsewhere")),
    "check the key": (2, lambda handler: handler.answer(401, {"error": f"bad key {KEY}"})),
}


@pytest.mark.parametrize("message", MISHAPS)
def test_a_mishap_is_named_and_the_replies_before_it_are_kept(cli, ask, double, monkeypatch, message):
    status, mishap = MISHAPS[message]
    monkeypatch.setenv("OPDIFF_API_KEY", KEY)
    double.change_reply = lambda reply: reply.update(echoed=KEY)
    double.intercept = lambda handler, body: len(double.requests) > 2 and (mishap(handler) or True)
    ran = ask()
    said = ran.out + ran.err
    assert ran.status == status, said
    assert message in said
    assert {path for path, _ in double.requests} == {"/v1/completions"}
    kept = Path(re.search(r"replies-\w+\.jsonl", said)[0])
    assert KEY not in said + kept.read_text() + json.dumps(ran.data)
    ran = cli(*COMMAND, "--recording", kept)
    assert ran.out.startswith(f"NOT JUDGED  {kept} has the replies to only 2 of 4 prompts"), ran.out + ran.err


def test_a_server_that_does_not_answer_times_out(ask, double):
    over = threading.Event()
    double.intercept = lambda handler, body: over.wait(60)
    ran = ask("--timeout", 1)
    over.set()
    assert ran.verdicts == {"timeout"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda reply: reply.pop("choices"), 'has no "choices"'),
        (lambda reply: reply["choices"][0].pop("text"), 'neither "text" nor "message"'),
        (lambda reply: reply["choices"][0]["logprobs"].pop("token_logprobs"), "20 tokens, 0 token_logprobs"),
        (lambda reply: reply["choices"][0].update(token_ids="a"), "$.choices[0].token_ids"),
        (lambda reply: reply["choices"][0].update(token_ids=[999]), "the vocabularies differ"),
        (lambda reply: reply["choices"][0].update(finish_reason="abort"), "broken off by the server"),
    ],
)
def test_a_reply_that_lacks_something_is_refused_and_kept(ask, double, change, named):
    double.change_reply = change
    ran = ask("--record", "kept.jsonl")
    assert ran.status == 2
    assert named in ran.err
    assert '"model": "tiny"' in Path("kept.jsonl").read_text()


def test_no_proxy_is_used_and_no_other_key_is_sent(ask, double, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        double.intercept = lambda handler, body: "Authorization" in handler.headers and handler.answer(401, {})
        assert ask("--timeout", 30).status == 0


def test_a_closed_port_is_unavailable(cli, double):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ran = cli(*COMMAND, "--server", f"127.0.0.1:{unused.getsockname()[1]}")
    assert ran.status == 3
    assert "cannot connect to" in ran.out


def test_a_recording_is_judged_as_its_server_was(cli, ask, double):
    double.defaults = {"repetition_penalty": 1.2}
    live = ask("--batch", "--record", "replies.jsonl")
    assert cli(*COMMAND, "--recording", "replies.jsonl").out == live.out


def as_a_stream(reply):
    (choice,) = reply["choices"]
    columns = choice["logprobs"]
    for step, token in enumerate(columns["tokens"]):
        chunk = {"text": token, "logprobs": {name: [column[step]] for name, column in columns.items()}}
        chunk["finish_reason"] = choice["finish_reason"] if step == len(columns["tokens"]) - 1 else None
        yield f"data: {json.dumps({'id': reply['id'], 'choices': [chunk]})}\n\n"
    yield "data: [DONE]\n\n"


SAVED = {
    "lines": lambda replies: "\r\n".join(map(json.dumps, replies)),
    "back to back": lambda replies: "".join(map(json.dumps, replies)),
    "indented": lambda replies: "\ufeff" + "\n".join(json.dumps(reply, indent=2) for reply in replies),
    "list": lambda replies: json.dumps(replies, indent=1),
    "one request": lambda replies: json.dumps(
        {"choices": [one["choices"][0] | {"index": i} for i, one in enumerate(replies)][::-1]}
    ),
    "with headers": lambda replies: "".join(
        f"HTTP/1.1 200 OK\r\nServer: a\r\n\r\n{json.dumps(one)}" for one in replies
    ),
    "streams": lambda replies: "".join(
        f": ping\nevent: chunk\n{event}" for reply in replies for event in as_a_stream(reply)
    ),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("factor", "cause"), [(1, "same"), (1.002, "model")])
def test_replies_as_a_server_sent_them_are_a_recording(cli, project, double, form, factor, cause):
    double.model.model.norm.weight.mul_(factor)
    prompts = Path("prompts.txt").read_text().splitlines()
    replies = [double.reply({"prompt": prompt, "max_tokens": 12, "logprobs": 3}) for prompt in prompts]
    ran = cli(*COMMAND, "--recording", project("replies.txt", SAVED[form](replies).encode()), "-d", "float32")
    assert ran.data["cause"] == cause, ran.out + ran.err
    assert "48 steps" in ran.out


@pytest.mark.parametrize(
    ("written", "api"),
    [
        ("localhost:8000", "http://localhost:8000/v1"),
        ("https://host/team/", "https://host/team/v1"),
        ("http://[::1]:80/v1/chat/completions", "http://[::1]:80/v1"),
        ("http://host/v3", "http://host/v3"),
    ],
)
def test_a_url_is_read_as_people_write_it(written, api):
    assert Address.of(written).base_url == api


@pytest.mark.parametrize(
    "written", ["http://me:secret@host", "http://host/v1?key=secret", "file:///secret", "http://:secret"]
)
def test_a_bad_url_is_refused_without_being_repeated(written):
    with pytest.raises(UsageError) as refusal:
        Address.of(written)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("a-Q4_K_M.gguf", 4),
        ("org/b-FP8", 8),
        ("c-AWQ", 4),
        ("f-GPTQ-8bit", 8),
        ("d.w8a8", 8),
        ("Qwen2.5-7B", None),
        ("q4/e-fp16", None),
    ],
)
def test_a_models_name_suggests_its_quantization(name, bits):
    storage = ServedModel(name).storage
    assert (storage and storage.bits_per_weight) == bits


def with_message(parts):
    def change(reply):
        message = reply["choices"][0]["message"]
        message.update(parts(message["content"]))

    return change


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        (lambda text: {"content": f"{text}\n"}, 0),
        (lambda text: {"content": text[:2] + " " + text[2:]}, 3),
        (lambda text: {"content": text[:2] + "\ufffd" + text[2:]}, 3),
        (lambda text: {"reasoning_content": text[:5], "content": text[5:]}, 0),
        (lambda text: {"reasoning_content": text, "content": None}, 0),
        (lambda text: {"reasoning_content": text[:5], "content": "garbage"}, 3),
        (lambda text: {"reasoning_content": "garbage", "content": text}, 3),
        (lambda text: {"reasoning": text[:5], "content": text[5:-3] + " " + text[-3:]}, 3),
    ],
)
def test_a_chats_text_and_reasoning_are_what_its_tokens_spell(ask, double, parts, status):
    double.change_reply = with_message(parts)
    ran = ask("--chat")
    assert ran.status == status, ran.out + ran.err


@pytest.mark.parametrize(
    "spelt",
    [
        "<think>\nI see.\n</think>\n\nSo it is.",
        "I see.</think>So it is.<|im_end|>",
        "[THINK]I see.[/THINK]So it is.",
        "<|channel|>analysis<|message|>I see.<|end|><|start|>assistant<|channel|>final<|message|>So it is.",
    ],
)
def test_only_the_markers_around_the_reasoning_may_be_left_out(spelt):
    assert tokens._has_the_parts(spelt, "I see.\n", "So it is.")
    assert not tokens._has_the_parts(spelt, "I see.", "So itis.")
    assert not tokens._has_the_parts(spelt, "I see.", "it is.")
    assert not tokens._has_the_parts(spelt + "<|pad|>" * 200 + "<b>not</b>", "I see.", "So it is.")

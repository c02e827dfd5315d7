"""`opdiff generate --server` on a real llama-server, with a tiny random model."""

from pathlib import Path

import llama_cpp
import pytest
import tiny_models

pytestmark = pytest.mark.slow
FILES = ["F16", "Q8_0"]


@pytest.fixture
def on_llama_cpp(cli, tmp_path):
    def run(kind, options="", words=""):
        model, _ = tiny_models.llama("reference")
        tiny_models.prompts("causal", tmp_path)
        file = llama_cpp.write_gguf(model, "model.gguf", kind)
        with llama_cpp.serving(file, *options.split()) as url:
            ran = cli("generate", "reference", "--prompts", "prompts.txt", "--server", url, *words.split())
        ran.found = ran.data and ran.data["generation"]
        return ran

    return run


@pytest.mark.parametrize("words", ["", "--chat --batch", "--weights model.gguf"])
def test_half_precision_weights_pass(on_llama_cpp, words):
    ran = on_llama_cpp("F16", words=words)
    assert ran.status == 0, ran.out + ran.err
    assert ran.found["cause"] in ("same", "rounding")
    assert ran.found["error"] > 0


def test_eight_bits_pass_with_their_cost(on_llama_cpp):
    ran = on_llama_cpp("Q8_0", words="--weights model.gguf --chat --batch")
    assert ran.status == 0, ran.out + ran.err
    assert 0 < ran.found["cost"]["kl"] < 0.01


def test_four_bits_are_quantization_and_not_the_model(on_llama_cpp):
    ran = on_llama_cpp("Q4_0", words="--weights model.gguf")
    assert ran.found["cause"] == "quantization", ran.out
    assert ran.found["cost"]["agreement"] < 1


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_without_the_weights_it_says_what_it_cannot_tell(on_llama_cpp, kind):
    ran = on_llama_cpp(kind)
    assert ran.status == 3, ran.out + ran.err
    assert ran.found["cause"] == "quantization"
    assert ran.out.startswith("NOT JUDGED  without --weights")


def test_bfloat16_weights_are_not_called_the_model(on_llama_cpp):
    assert on_llama_cpp("BF16").found["cause"] != "model"
    assert on_llama_cpp("BF16", words="--weights model.gguf").status == 0


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("weights", ["", "--weights model.gguf"])
@pytest.mark.parametrize(
    ("options", "cause", "setting"),
    [
        ("--rope-freq-base 10000", "model", "rope_theta"),
        ("--chat-template chatml", "model", "chat_template"),
        ("--repeat-penalty 1.1", "decoding-config", "repetition_penalty"),
    ],
)
def test_a_fault_gets_its_cause(on_llama_cpp, kind, weights, options, cause, setting):
    ran = on_llama_cpp(kind, options, f"--chat {weights}")
    assert ran.status == 1, ran.out + ran.err
    assert (ran.found["cause"], ran.found["setting"]) == (cause, setting), ran.out


def test_an_added_start_token_is_the_tokenizer(on_llama_cpp):
    ran = on_llama_cpp("F16", "--override-kv tokenizer.ggml.add_bos_token=bool:true")
    assert ran.out.startswith("MODEL  the token ids differ at position 0"), ran.out + ran.err


def test_weights_that_the_server_does_not_run_are_refused(on_llama_cpp, project):
    llama_cpp.write_gguf(tiny_models.llama("reference")[0], "other.gguf", "Q4_0")
    ran = on_llama_cpp("Q8_0", words="--weights other.gguf")
    assert ran.status == 2
    assert "is not the file that the server runs" in ran.err


def test_the_key_opens_the_server_and_stays_out_of_the_reports(on_llama_cpp, monkeypatch):
    key = "sk-a-secret-for-this-test"
    assert "put its key into OPDIFF_API_KEY" in on_llama_cpp("F16", f"--api-key {key}").err
    monkeypatch.setenv("OPDIFF_API_KEY", key)
    ran = on_llama_cpp("F16", f"--api-key {key}", "--record replies.jsonl --html page.html")
    assert ran.status == 0, ran.out + ran.err
    assert not any(key in Path(name).read_text() for name in ("replies.jsonl", "page.html", "last-run.json"))

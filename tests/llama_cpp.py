"""A tiny Llama as a GGUF file, and a real llama-server for it on loopback."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import pytest
import tiny_models
import urllib3

SERVER = Path(sys.prefix, "llama.cpp/bin/llama-server")


def interleaved(weight, heads):
    """llama.cpp rotates neighbouring channels, and transformers the two halves of a head."""
    return weight.reshape(heads, 2, -1, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


def write_gguf(model, path, kind, change=lambda name, weight: weight, tokenizer=None, splitter="gpt-2"):
    """`splitter` is llama.cpp's name for the way in which the tokenizer splits words."""
    tokenizer = tokenizer or tiny_models.tokenizer(chat_template=tiny_models.CHAT_TEMPLATE)
    config, stored = model.config, gguf.GGMLQuantizationType[kind]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens, added = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))), tokenizer.added_tokens_decoder
    merges = [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if i in added else "NORMAL"] for i in range(len(tokens))])
    writer.add_token_merges(merges or ["ā ā"])  # it wants one, and no text has these
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, tensor in model.named_parameters():
        weight, module = tensor.detach().numpy(), name.split(".")[-2]
        weight = change(name, interleaved(weight, heads[module]) if module in heads else weight)
        own_type = stored if weight.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weight, own_type), raw_dtype=own_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def is_ready(url):
    try:
        return urllib3.request("GET", f"{url}/health", retries=False).status == 200
    except urllib3.exceptions.HTTPError:
        return False


@contextmanager
def serving(file, *options):
    if not SERVER.exists():
        pytest.skip("llama.cpp is not installed; make llama-cpp installs it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", Path("llama-server.log")
    command = [SERVER, "-m", file, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--threads", "2", "--ctx-size", "1024", "--parallel", "4", *options]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(url):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()

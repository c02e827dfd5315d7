"""`opdiff generate --server` on a real llama-server: its verdicts, and its time beside generating once on each side.

It needs `make llama-cpp`, and downloads SmolLM2-135M-Instruct.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import utils
from measure import OPDIFF, command, header, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import llama_cpp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Give me three tips for sleeping better.",
    "What is the difference between a list and a tuple?",
    "Write a short letter to thank a neighbour.",
    "Summarize the causes of the French Revolution.",
]
PLAIN = """
import sys, transformers as hf, urllib3
name, url = sys.argv[1:]
tokenizer = hf.AutoTokenizer.from_pretrained(name)
model = hf.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
for line in open("prompts.txt").read().splitlines():
    chat = [{"role": "user", "content": line}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    model.generate(**inputs, max_new_tokens=64)
    request = {"messages": chat, "temperature": 0, "max_tokens": 64}
    urllib3.request("POST", url + "/v1/chat/completions", json=request, timeout=600)
"""
FAULTS = ("--rope-freq-base 10000", "--chat-template phi3", "--repeat-penalty 1.1")
SERVED = [(kind, "") for kind in ("F16", "Q8_0", "Q4_K_M", "Q4_0")]
SERVED += [(kind, fault) for kind in ("F16", "Q8_0") for fault in FAULTS]


def main() -> None:
    utils.disable_progress_bars()
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    llama_cpp.write_gguf(model, "F16.gguf", "F16", tokenizer=hf.AutoTokenizer.from_pretrained(MODEL), splitter="smollm")
    for kind in ("Q8_0", "Q4_K_M", "Q4_0"):
        quantize = [llama_cpp.SERVER.with_name("llama-quantize"), "F16.gguf", f"{kind}.gguf", kind]
        subprocess.run(quantize, check=True, capture_output=True)
    header("File", "Server's option", "Cause", "Exit status", "KL", "Same top token", "Time, as a ratio")
    plain = {}
    for kind, fault in SERVED:
        weights = () if kind == "F16" else ("--weights", f"{kind}.gguf")
        with llama_cpp.serving(f"{kind}.gguf", *fault.split()) as url:
            options = ("--prompts", "prompts.txt", "--chat", "--server", url, "--json", "run.json", *weights)
            ran = command([*OPDIFF, "generate", MODEL, *options], status=None)
            if not fault:
                plain[kind] = command([sys.executable, "-c", PLAIN, MODEL, url]).seconds
        found = json.loads(Path("run.json").read_text())["generation"]
        cause = ": ".join(filter(None, (found["cause"], found["setting"])))
        cost = (found["cost"]["kl"], f"{found['cost']['agreement']:.0%}") if weights and not fault else ("", "")
        row(kind, fault, cause, ran.status, *cost, ran.seconds / plain[kind])

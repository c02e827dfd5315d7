"""`opdiff generate` beside generating once on each side, and its memory. It downloads distilgpt2 and t5-small."""

from __future__ import annotations

import sys
from pathlib import Path

from huggingface_hub import snapshot_download, utils
from measure import OPDIFF, command, header, row

GPT, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
PROMPTS = {
    GPT: ["The capital of France is", "Once upon a time, there was a", "def fibonacci(n):", "Dear Sir or Madam,"],
    T5: [
        f"translate English to {language}: The old bridge was closed for repairs." for language in ("German", "French")
    ],
}
PLAIN = """
import sys, transformers as hf
name, dtype, tokens = sys.argv[1:]
tokenizer = hf.AutoTokenizer.from_pretrained(name)
for side in ("float32", dtype):
    model = (hf.AutoModelForSeq2SeqLM if "t5" in name else hf.AutoModelForCausalLM).from_pretrained(name, dtype=side)
    for line in open("prompts.txt").read().splitlines():
        model.generate(**tokenizer(line, return_tensors="pt"), max_new_tokens=int(tokens))
"""


def opdiff(name: str, dtype: str, tokens: int) -> list[object]:
    return [*OPDIFF, "generate", name, "--prompts", "prompts.txt", "-d", dtype, "--max-new-tokens", tokens]


def main() -> None:
    utils.disable_progress_bars()
    header("One run each", "Generating on both sides, s", "`opdiff generate`, s", "Ratio")
    for name, dtype in ((GPT, "float32"), (GPT, "bfloat16"), (T5, "bfloat16")):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")
        Path("prompts.txt").write_text("\n".join(PROMPTS[name]))
        plain, ours = command([sys.executable, "-c", PLAIN, name, dtype, 64]), command(opdiff(name, dtype, 64))
        row(f"{name}, {dtype}", plain.seconds, ours.seconds, ours.seconds / plain.seconds)
    Path("prompts.txt").write_text(PROMPTS[GPT][0])
    header("Steps of distilgpt2", "Peak MB")
    for tokens in (96, 960):
        row(tokens, round(command(opdiff(GPT, "float32", tokens), watch=True).parent_mb))

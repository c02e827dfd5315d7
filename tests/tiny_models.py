"""Randomly initialised models of the three kinds that `opdiff generate` takes, with a tokenizer of single bytes."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAD, END, VOCABULARY = 0, 1, 258
TOKENS = {"pad_token_id": PAD, "eos_token_id": END, "bos_token_id": END}


def tokenizer(**options):
    alphabet = ["<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    plain = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    plain.pre_tokenizer, plain.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="<pad>", eos_token="</s>", **options)


def causal():
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "n_positions": 96}
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=VOCABULARY, initializer_range=0.15, **sizes, **TOKENS))


def text_to_text():
    sizes = {"num_layers": 1, "num_heads": 2, "d_model": 32, "d_kv": 16, "d_ff": 32, "initializer_factor": 1.5}
    return hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=PAD, **sizes, **TOKENS)
    )


def image_to_text():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    encoder = hf.ViTConfig(image_size=16, patch_size=8, initializer_range=0.15, **sizes)
    sizes = {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 32}
    decoder = hf.TrOCRConfig(vocab_size=VOCABULARY, init_std=0.15, **sizes, **TOKENS)
    model = hf.VisionEncoderDecoderModel(hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder))
    model.generation_config.update(decoder_start_token_id=PAD, **TOKENS)
    return model


KINDS = {"causal": causal, "text": text_to_text, "image": image_to_text}


def save(kind, folder, change=lambda model: None, **settings):
    torch.manual_seed(0)
    model = KINDS[kind]().eval().requires_grad_(False)
    change(model)
    model.generation_config.update(**settings)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    if kind == "image":
        hf.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return model


def prompts(kind, folder):
    lines = ["Once upon a time", "The quick brown fox", "12345", "to be or not"]
    if kind == "image":
        lines = [f"{seed}.png" for seed in range(3)]
        for seed, name in enumerate(lines):
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 20, 3), np.uint8)).save(folder / name)
    (folder / "prompts.txt").write_text("\n".join(lines))
    return lines

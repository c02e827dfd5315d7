"""Randomly initialised models of the kinds that `opdiff generate` takes, with a tokenizer of single bytes."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAD, END, VOCABULARY = 0, 1, 258
TOKENS = {"pad_token_id": PAD, "eos_token_id": END, "bos_token_id": END}
CHAT_TEMPLATE = "{% for one in messages %}[{{ one.role }}] {{ one.content }}\n{% endfor %}[assistant] "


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


def llama_config(**options):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 256}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.15}
    rope = {"rope_type": "default", "rope_theta": 100000.0}
    return hf.LlamaConfig(**{"vocab_size": VOCABULARY, "rope_parameters": rope, **sizes, **TOKENS, **options})


def llama(folder, **options):
    """Saves a chat model that writes only printable ASCII."""
    torch.manual_seed(0)
    model, words = hf.LlamaForCausalLM(llama_config(**options)).eval().requires_grad_(False), tokenizer()
    others = [token for piece, token in words.get_vocab().items() if not piece.isascii() or len(piece) > 1]
    model.lm_head.weight[others] /= 16
    words.chat_template = CHAT_TEMPLATE
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return model, words


def llava(folder):
    """Saves a chat model that takes images."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    vision = hf.CLIPVisionConfig(image_size=16, patch_size=8, **sizes)
    text = llama_config(vocab_size=VOCABULARY + 1)
    config = hf.LlavaConfig(vision_config=vision, text_config=text, image_token_index=VOCABULARY)
    model = hf.LlavaForConditionalGeneration(config).eval().requires_grad_(False)
    model.generation_config.update(**TOKENS)
    words = tokenizer(extra_special_tokens={"image_token": "<image>"})
    pixels = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    template = "{% for part in messages[0].content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}:"
    options = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = hf.LlavaProcessor(pixels, words, chat_template=template, **options)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


WHISPER_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]


def whisper(folder, change=lambda model: None):
    """Saves a Whisper that hears one second."""
    torch.manual_seed(0)
    start, english, german, translate, transcribe, no_timestamps = specials = range(VOCABULARY, VOCABULARY + 6)
    sizes = {"d_model": 32, "num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 64}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    tokens = {**TOKENS, "decoder_start_token_id": start}
    config = hf.WhisperConfig(vocab_size=specials.stop, init_std=0.3, **sizes, **tokens)
    model = hf.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    change(model)
    model.generation_config = hf.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=no_timestamps,
        suppress_tokens=[PAD, *specials, *(i for piece, i in tokenizer().get_vocab().items() if not piece.isascii())],
        begin_suppress_tokens=[END],
        **tokens,
    )
    model.save_pretrained(folder)
    tokenizer(additional_special_tokens=WHISPER_TOKENS).save_pretrained(folder)
    hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1).save_pretrained(folder)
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

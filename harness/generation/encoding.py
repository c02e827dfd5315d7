"""A prompt as the inputs of a checkpoint's model."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import transformers as hf

from ..core.errors import UsageError, unknown
from ..core.tensor import Array
from . import media
from .checkpoint import Checkpoint, ModelKind
from .prompts import Prompt
from .rules import LANGUAGE, START, TASK, Encoded, Rules

_MOST_CHARACTERS_A_TOKEN = 256
_LONGEST_WHISPER_START = 4


def _text_ids(checkpoint: Checkpoint, prompt: Prompt, special: bool = True) -> list[int]:
    if len(prompt.text) > _MOST_CHARACTERS_A_TOKEN * (positions := checkpoint.positions):
        raise UsageError(f"{prompt.where} is too long: {len(prompt.text)} characters, for {positions} positions")
    if prompt.messages is None:
        return list(checkpoint.tokenizer(prompt.text, add_special_tokens=special, verbose=False)["input_ids"])
    with checkpoint.loading("chat template"):
        return list(checkpoint.tokenizer.apply_chat_template(prompt.messages, add_generation_prompt=True)["input_ids"])


def _chat_with_images(checkpoint: Checkpoint, prompt: Prompt) -> dict[str, Array]:
    chat = media.messages(prompt, lambda name: {"type": "image", "image": media.image(prompt, name)})
    for message in chat:
        if isinstance(message.get("content"), str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    processor = checkpoint.processor
    with checkpoint.loading("chat template"):
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
    return {name: np.asarray(tensor) for name, tensor in inputs.items() if name != "attention_mask"}


def _features(checkpoint: Checkpoint, prompt: Prompt) -> Array:
    extractor = checkpoint.feature_extractor
    samples = media.sound(prompt, extractor.sampling_rate, extractor.chunk_length)
    return np.asarray(extractor(samples, sampling_rate=extractor.sampling_rate)["input_features"], np.float32)


def inputs_of(checkpoint: Checkpoint, prompt: Prompt, kind: ModelKind) -> dict[str, Array]:
    """What the checkpoint's own preprocessing makes of the prompt, for a model of this kind."""
    if kind is ModelKind.WHISPER:
        if prompt.messages or prompt.image or (prompt.audio and prompt.text):
            raise UsageError(f"{prompt.where}: {checkpoint.name} takes an audio file and nothing else")
        return {"input_features": _features(checkpoint, prompt)}
    if prompt.audio:
        raise UsageError(f"{prompt.where} names an audio file, and of the speech models opdiff takes only Whisper")
    if kind is ModelKind.IMAGE_TO_TEXT:
        image = media.image(prompt, prompt.image or prompt.text.strip())
        return {"pixel_values": np.asarray(checkpoint.image_processor(image, return_tensors="pt")["pixel_values"])}
    if kind is ModelKind.DECODER_WITH_IMAGES and prompt.is_chat:
        return _chat_with_images(checkpoint, prompt)
    if prompt.has_images:
        raise UsageError(f"{prompt.where} names an image, and {checkpoint.name} takes text")
    return {"input_ids": np.array([_text_ids(checkpoint, prompt)], np.int64)}


def encode(checkpoint: Checkpoint, prompt: Prompt, rules: Rules, limit: int) -> Encoded:
    """Encodes a prompt without loading weights. Whisper needs them to detect a language; `Reference.encode` does."""
    inputs = inputs_of(checkpoint, prompt, checkpoint.kind)
    ids = inputs["input_ids"][0].tolist() if "input_ids" in inputs else []
    if "input_ids" in inputs and not ids:
        raise UsageError(f"{prompt.where} gives no token")
    if any(token >= checkpoint.input_vocabulary for token in set(ids)):
        raise UsageError(f"{prompt.where} gives a token outside the vocabulary")
    if not checkpoint.config.is_encoder_decoder:
        encoded = Encoded(ids, images={name: array for name, array in inputs.items() if name != "input_ids"})
    elif START not in rules.settings:
        raise UsageError(f"{checkpoint.name} has no {START}; give it with --set")
    else:
        task = _text_ids(checkpoint, prompt, special=False) if prompt.image and prompt.text else []  # as for Donut
        encoded = Encoded(task or [rules.settings[START]], inputs)
    positions = checkpoint.positions
    if len(ids) > positions:
        raise UsageError(f"{prompt.where} is too long: {len(ids)} tokens, and {checkpoint.name} takes {positions}")
    start = _LONGEST_WHISPER_START if checkpoint.kind is ModelKind.WHISPER else len(encoded.start)
    if start + limit - 1 > positions:
        raise UsageError(
            f"{prompt.where} is too long: {start} tokens and {limit} new ones, and {checkpoint.name} has "
            f"{positions} positions; shorten it, or lower --max-new-tokens"
        )
    return encoded


def whisper_start(config: hf.GenerationConfig, rules: Rules, detect: Callable[[Sequence[int]], int]) -> list[int]:
    """The tokens that start Whisper's decoder: the language, the task, and the wish for no timestamps.

    `detect` chooses among the languages' tokens, if the rules name no language.
    """
    settings = rules.settings
    if not hasattr(config, "no_timestamps_token_id"):
        raise UsageError("this Whisper has no generation_config.json with its special tokens; copy the original's")
    if not getattr(config, "is_multilingual", False):
        return [settings[START], config.no_timestamps_token_id]
    languages = {token.strip("<|>"): number for token, number in config.lang_to_id.items()}
    task = settings.get(TASK, "transcribe")
    if str(task) not in config.task_to_id:
        raise unknown(TASK, task, config.task_to_id)
    if LANGUAGE not in settings:
        language = detect(list(languages.values()))
    elif settings[LANGUAGE] in languages:
        language = languages[settings[LANGUAGE]]
    else:
        raise unknown(LANGUAGE, settings[LANGUAGE], languages)
    return [settings[START], language, config.task_to_id[task], config.no_timestamps_token_id]

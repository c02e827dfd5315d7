"""A Hugging Face name or folder: its configuration, its preprocessing and its weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image
from transformers.utils import cached_file

from ..core.errors import UsageError
from ..core.tensor import Array
from .prompts import Prompt
from .rules import START, Encoded, Rules

_MOST_CHARACTERS_A_TOKEN = 256


def _hub_kernels(config: hf.PretrainedConfig) -> Iterator[str]:
    """The repositories that a configuration names as its attention implementation."""
    for name, value in vars(config).items():
        if isinstance(value, hf.PretrainedConfig):
            yield from _hub_kernels(value)
        elif "_implementation" in name and "/" in str(value):
            yield str(value)


@dataclass(frozen=True)
class Loaded:
    model: hf.PreTrainedModel
    missing_weights: list[str]
    """The weights that the checkpoint lacks, and that are therefore random."""


class Checkpoint:
    """Each part is loaded when it is first needed: an export's folder may hold only some."""

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        if not Path(name).is_dir() and (name.startswith((".", "/", "~")) or Path(name).exists()):
            raise UsageError(f"{name} is not a folder; give a model's folder or its Hugging Face name")
        self.name = name
        self.trusted = trust_remote_code

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # transformers passes on whatever its hub client or a file's reader raises
            if "trust_remote_code" in str(error):
                raise UsageError(f"{self.name} has code of its own, which runs only with --trust-remote-code") from None
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            raise UsageError(f"cannot load {self.name} ({part}): {reason}") from None

    def _part(self, part: str, loader: Any, **options: Any) -> Any:
        with self._loading(part):
            return loader.from_pretrained(self.name, trust_remote_code=self.trusted, **options)

    def has(self, *files: str) -> bool:
        with self._loading("files"):
            return any(cached_file(self.name, file, _raise_exceptions_for_missing_entries=False) for file in files)

    @cached_property
    def config(self) -> hf.PretrainedConfig:
        config = self._part("model", hf.AutoConfig)
        if not self.trusted and (kernel := next(_hub_kernels(config), None)):
            raise UsageError(f"{self.name} asks for the code in {kernel}, which runs only with --trust-remote-code")
        return config

    @cached_property
    def tokenizer(self) -> hf.PreTrainedTokenizerBase:
        tokenizer = self._part("tokenizer", hf.AutoTokenizer)
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # it makes an empty one where the files are missing
            raise UsageError(f"{self.name} has no tokenizer; save it into the model's folder")
        return tokenizer

    @cached_property
    def image_processor(self) -> hf.BaseImageProcessor:
        return self._part("image processor", hf.AutoImageProcessor)

    @property
    def takes_images(self) -> bool:
        return bool(self.config.model_type == "vision-encoder-decoder")

    @property
    def _decoder_config(self) -> hf.PretrainedConfig:
        return self.config.decoder if self.takes_images else self.config.get_text_config(decoder=True)

    @property
    def vocabulary(self) -> int:
        return int(self._decoder_config.vocab_size)

    @property
    def depends_on_length(self) -> bool:
        """Some rotary embeddings change with the number of tokens in a pass, so that later ones move earlier logits."""
        rope = str(getattr(self._decoder_config, "rope_parameters", ""))
        return "dynamic" in rope or "longrope" in rope

    @property
    def is_mixture_of_experts(self) -> bool:
        return any("experts" in name and value for name, value in self._decoder_config.to_dict().items())

    def rules(self, added: Mapping[str, Any]) -> Rules:
        config = self.config
        with self._loading("generation config"):
            if self.has("generation_config.json"):
                given = hf.GenerationConfig.from_pretrained(self.name).to_dict()
            else:  # older checkpoints keep their settings in config.json
                written = hf.PretrainedConfig.get_config_dict(self.name)[0]
                given = hf.GenerationConfig.from_model_config(config).to_dict()
                given |= {name: value for name, value in written.items() if value is not None}
        given |= added
        if given.get(START) is None:
            given[START] = given.get("bos_token_id")
        return Rules.of(given if config.is_encoder_decoder else {**given, START: None})

    @property
    def _model_class(self) -> hf.PreTrainedModel:
        if self.takes_images:
            return hf.VisionEncoderDecoderModel
        return hf.AutoModelForSeq2SeqLM if self.config.is_encoder_decoder else hf.AutoModelForCausalLM

    def model(self, dtype: str, attention: str | None = None) -> Loaded:
        options = {"dtype": getattr(torch, dtype), "output_loading_info": True}
        if attention:
            options["attn_implementation"] = attention
        if dtype == "float64":  # the other implementations have no float64
            options["experts_implementation"] = "eager"
        model, report = self._part("model", self._model_class, **options)
        return Loaded(model.eval(), sorted(report["missing_keys"]))

    @property
    def positions(self) -> int:
        """The most tokens that the decoder takes."""
        for name in ("max_position_embeddings", "n_positions"):
            if positions := getattr(self._decoder_config, name, None):
                return int(positions)
        return int(self.tokenizer.model_max_length)

    def _ids(self, prompt: Prompt, special: bool = True) -> list[int]:
        if len(prompt.text) > _MOST_CHARACTERS_A_TOKEN * (positions := self.positions):
            raise UsageError(f"{prompt.where} is too long: {len(prompt.text)} characters, for {positions} positions")
        if prompt.messages is None:
            return list(self.tokenizer(prompt.text, add_special_tokens=special, verbose=False)["input_ids"])
        with self._loading("chat template"):
            return list(self.tokenizer.apply_chat_template(prompt.messages, add_generation_prompt=True)["input_ids"])

    def source(self, prompt: Prompt, is_image: bool) -> dict[str, Array]:
        if not is_image:
            if prompt.image:
                raise UsageError(f"{prompt.where} names an image, and {self.name} takes text")
            return {"input_ids": np.array([self._ids(prompt)], np.int64)}
        path = prompt.folder / (prompt.image or prompt.text.strip())
        try:
            with Image.open(path) as image:
                pixels = image.convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"{prompt.where}: cannot read the image {path}: {reason}") from None
        return {"pixel_values": np.asarray(self.image_processor(pixels, return_tensors="pt")["pixel_values"])}

    def encode(self, prompt: Prompt, rules: Rules, limit: int) -> Encoded:
        source = self.source(prompt, self.takes_images)
        ids = source["input_ids"][0].tolist() if "input_ids" in source else [0]
        if not ids:
            raise UsageError(f"{prompt.where} gives no token")
        input_vocabulary = getattr(self.config, "encoder", self._decoder_config).to_dict().get("vocab_size")
        if input_vocabulary is not None and max(ids) >= input_vocabulary:
            raise UsageError(f"{prompt.where} gives a token outside the vocabulary")
        if not self.config.is_encoder_decoder:
            encoded = Encoded(ids)
        elif START not in rules.settings:
            raise UsageError(f"{self.name} has no {START}; give it with --set")
        else:
            task = self._ids(prompt, special=False) if prompt.image and prompt.text else []  # as Donut takes one
            encoded = Encoded(task or [rules.settings[START]], source)
        positions = self.positions
        if len(ids) > positions:
            raise UsageError(f"{prompt.where} is too long: {len(ids)} tokens, and {self.name} takes {positions}")
        if len(encoded.start) + limit - 1 > positions:
            raise UsageError(
                f"{prompt.where} is too long: {len(encoded.start)} tokens and {limit} new ones, and {self.name} has "
                f"{positions} positions; shorten it, or lower --max-new-tokens"
            )
        return encoded

"""A Hugging Face name or folder: its configuration, its preprocessing and its weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from transformers.models.auto import modeling_auto
from transformers.utils import cached_file

from ..core.errors import ANY_ERROR, UsageError
from ..core.text import counted
from .rules import START, Rules


class ModelKind(StrEnum):
    """The kinds of model that `opdiff generate` takes. Each value is the class of transformers that loads one."""

    DECODER = "AutoModelForCausalLM"
    DECODER_WITH_IMAGES = "AutoModelForImageTextToText"
    TEXT_TO_TEXT = "AutoModelForSeq2SeqLM"
    IMAGE_TO_TEXT = "VisionEncoderDecoderModel"
    WHISPER = "WhisperForConditionalGeneration"


def _is_only_an_encoder(config: hf.PretrainedConfig) -> bool:
    """transformers would put a new head on BERT and its like, and generate nonsense."""
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return is_masked and not getattr(config, "is_decoder", False) and not getattr(config, "causal", False)


def _kind_of(config: hf.PretrainedConfig, name: str) -> ModelKind:
    model_type = config.model_type
    own_classes = getattr(config, "auto_map", None) or {}
    if model_type == "whisper":
        return ModelKind.WHISPER
    if model_type == "vision-encoder-decoder":
        return ModelKind.IMAGE_TO_TEXT
    has_an_encoder = config.is_encoder_decoder
    is_text_to_text = model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    is_causal = model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not _is_only_an_encoder(config)
    if has_an_encoder and (is_text_to_text or ModelKind.TEXT_TO_TEXT in own_classes):
        return ModelKind.TEXT_TO_TEXT
    if not has_an_encoder and model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return ModelKind.DECODER_WITH_IMAGES
    if not has_an_encoder and (is_causal or ModelKind.DECODER in own_classes):
        return ModelKind.DECODER
    raise UsageError(
        f"{name} is a {model_type} model; opdiff generate takes language models, vision-language models and Whisper, "
        "and opdiff model takes any other"
    )


def _hub_kernels(config: hf.PretrainedConfig) -> Iterator[str]:
    """The repositories that a configuration names as its attention implementation."""
    for name, value in vars(config).items():
        if isinstance(value, hf.PretrainedConfig):
            yield from _hub_kernels(value)
        elif "_implementation" in name and "/" in str(value):
            yield str(value)


class Checkpoint:
    """Each part is loaded when it is first needed: an export's folder may hold only some."""

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        if not Path(name).is_dir() and (name.startswith((".", "/", "~")) or Path(name).exists()):
            raise UsageError(f"{name} is not a folder; give a model's folder or its Hugging Face name")
        self.name = name
        self.trusted = trust_remote_code

    @contextmanager
    def loading(self, part: str) -> Iterator[None]:
        try:
            yield
        except ANY_ERROR as error:  # transformers passes on whatever its hub client or a file's reader raises
            if "trust_remote_code" in str(error):
                raise UsageError(f"{self.name} has code of its own, which runs only with --trust-remote-code") from None
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            raise UsageError(f"cannot load {self.name} ({part}): {reason}") from None

    def _part(self, part: str, loader: Any, **options: Any) -> Any:
        with self.loading(part):
            return loader.from_pretrained(self.name, trust_remote_code=self.trusted, **options)

    def has(self, *files: str) -> bool:
        with self.loading("files"):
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

    @cached_property
    def feature_extractor(self) -> hf.SequenceFeatureExtractor:
        return self._part("feature extractor", hf.AutoFeatureExtractor)

    @cached_property
    def processor(self) -> hf.ProcessorMixin:
        return self._part("processor", hf.AutoProcessor)

    @cached_property
    def generation_config(self) -> hf.GenerationConfig:
        config = self.config
        with self.loading("generation config"):
            if self.has("generation_config.json"):
                return hf.GenerationConfig.from_pretrained(self.name)
            return hf.GenerationConfig.from_model_config(config)

    @property
    def kind(self) -> ModelKind:
        return _kind_of(self.config, self.name)

    @property
    def quantization(self) -> dict[str, Any]:
        """Its quantization_config, which is empty for a checkpoint of floats."""
        return dict(getattr(self.config, "quantization_config", None) or {})

    @property
    def saved_dtype(self) -> str:
        return str(self.config.dtype).removeprefix("torch.")

    @cached_property
    def _decoder_config(self) -> hf.PretrainedConfig:
        return (
            self.config.decoder if self.kind is ModelKind.IMAGE_TO_TEXT else self.config.get_text_config(decoder=True)
        )

    @property
    def input_vocabulary(self) -> int:
        return int(getattr(getattr(self.config, "encoder", None), "vocab_size", self.vocabulary))

    @property
    def rope_base(self) -> float | None:
        """The base of the rotary embeddings, if all the layers have one and the same."""
        return (getattr(self._decoder_config, "rope_parameters", None) or {}).get("rope_theta")

    @cached_property
    def vocabulary(self) -> int:
        return int(self._decoder_config.vocab_size)

    @property
    def depends_on_length(self) -> bool:
        """Some rotary embeddings change with the number of tokens in a pass, so that later ones move earlier logits."""
        rope = str(getattr(self._decoder_config, "rope_parameters", ""))
        return "dynamic" in rope or "longrope" in rope

    @property
    def is_mixture_of_experts(self) -> bool:
        counts = [value for name, value in self._decoder_config.to_dict().items() if "experts" in name]
        by_layer = [count for value in counts for count in (value if isinstance(value, list) else [value])]
        return any(isinstance(count, int) and count > 1 for count in by_layer)

    def check_tokens(self, tokens: Iterable[int], where: str) -> None:
        for token in tokens:
            if not 0 <= token < self.vocabulary:
                raise UsageError(f"the vocabularies differ: {where} has the token {token}, of {self.vocabulary}")

    def rules(self, added: Mapping[str, Any]) -> Rules:
        given = self.generation_config.to_dict()
        if not self.has("generation_config.json"):  # older checkpoints keep their settings in config.json
            written = hf.PretrainedConfig.get_config_dict(self.name)[0]
            given |= {name: value for name, value in written.items() if value is not None}
        given |= added
        if given.get(START) is None:
            given[START] = given.get("bos_token_id")
        return Rules.of(given if self.config.is_encoder_decoder else {**given, START: None})

    def model(
        self, dtype: str, attention: str | None = None, is_reference: bool = False, **options: Any
    ) -> hf.PreTrainedModel:
        options |= {"dtype": getattr(torch, dtype), "output_loading_info": True}
        if attention:
            options["attn_implementation"] = attention
        if dtype == "float64":  # the other implementations have no float64
            options["experts_implementation"] = "eager"
        model, report = self._part("model", getattr(hf, self.kind), **options)
        # A vision encoder's pooler is never run, and many checkpoints leave it out.
        missing = [name for name in report["missing_keys"] if "pooler" not in name]
        if missing and is_reference:
            lack = f"{counted(len(missing), 'weight')}, such as {min(missing)}"
            raise UsageError(f"{self.name} lacks {lack}, so it would be a random model and no reference")
        return model.eval()

    @property
    def positions(self) -> int:
        """The most tokens that the decoder takes."""
        for name in ("max_position_embeddings", "n_positions", "max_target_positions"):
            if positions := getattr(self._decoder_config, name, None):
                return int(positions)
        return int(self.tokenizer.model_max_length)

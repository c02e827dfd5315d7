"""The kinds of model that `opdiff generate` takes."""

from __future__ import annotations

from enum import StrEnum

import transformers as hf
from transformers.models.auto import modeling_auto

from ..core.errors import UsageError


class ModelKind(StrEnum):
    """Each value is the class of transformers that loads such a model."""

    DECODER = "AutoModelForCausalLM"
    DECODER_WITH_IMAGES = "AutoModelForImageTextToText"
    TEXT_TO_TEXT = "AutoModelForSeq2SeqLM"
    IMAGE_TO_TEXT = "VisionEncoderDecoderModel"
    WHISPER = "WhisperForConditionalGeneration"


def _is_only_an_encoder(config: hf.PretrainedConfig) -> bool:
    """transformers would put a new head on BERT and its like, and generate nonsense."""
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return is_masked and not getattr(config, "is_decoder", False) and not getattr(config, "causal", False)


def kind_of(config: hf.PretrainedConfig, name: str) -> ModelKind:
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

"""The images and the sound that prompts name. They come from files and data URLs, never from the network."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any
from urllib.request import DataHandler, Request

import numpy as np
from PIL import Image

from ..core.errors import UsageError
from ..core.tensor import Array
from .prompts import Prompt

Message = dict[str, Any]


def _image_bytes(prompt: Prompt, name: str) -> bytes:
    if name.startswith(("http://", "https://")):
        raise UsageError(f"{prompt.where}: opdiff downloads no image; save it, and give the file's path")
    if name.startswith("data:"):
        return bytes(DataHandler().data_open(Request(name)).read())
    return (prompt.folder / name.removeprefix("file://")).read_bytes()


def image(prompt: Prompt, name: str) -> Image.Image:
    try:
        with Image.open(io.BytesIO(_image_bytes(prompt, name))) as opened:
            return opened.convert("RGB")
    except UsageError:
        raise
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is no image that Pillow can open"
        raise UsageError(f"{prompt.where}: cannot read the image {name:.80}: {reason}") from None


def data_url(prompt: Prompt, name: str) -> str:
    """The image's own bytes, so that a server's way of decoding them is tested too."""
    data = _image_bytes(prompt, name)
    with Image.open(io.BytesIO(data)) as opened:
        media_type = Image.MIME[opened.format or ""]
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _image_name(prompt: Prompt, part: Mapping[str, Any]) -> str:
    """The part is written as OpenAI's API or as transformers takes it."""
    name = part.get("image_url") or part.get("image") or part.get("url") or part.get("path")
    if isinstance(name, dict):
        name = name.get("url")
    if part.get("type") not in ("image", "image_url") or not isinstance(name, str):
        raise UsageError(f"{prompt.where}: each part of a message must be a text, or an image with its path")
    return name


def messages(prompt: Prompt, image_part: Callable[[str], Message]) -> list[Message]:
    """The prompt as a chat. `image_part` makes a part of a message out of an image's name."""

    def converted(part: object) -> Message:
        written = part if isinstance(part, dict) else {}
        return written if written.get("type") == "text" else image_part(_image_name(prompt, written))

    if prompt.messages is None:
        parts = [image_part(prompt.image), {"type": "text", "text": prompt.text}]
        return [{"role": "user", "content": parts}]
    chat = [dict(message) for message in prompt.messages]
    for message in chat:
        if isinstance(message.get("content"), list):
            message["content"] = [converted(part) for part in message["content"]]
    return chat


def sound(prompt: Prompt, sampling_rate: int, most_seconds: float) -> Array:
    """The samples of the prompt's audio file, in one channel."""
    import soundfile
    from scipy.signal import resample_poly

    try:
        with prompt.file.open("rb") as stream, soundfile.SoundFile(stream) as file:
            seconds, own_rate = file.frames / file.samplerate, file.samplerate
            if not 0 < seconds <= most_seconds:
                raise UsageError(f"{prompt.where} lasts {seconds:.1f} s, and the model hears up to {most_seconds:g} s")
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
    except (OSError, soundfile.SoundFileError) as error:
        reason = getattr(error, "strerror", None) or "it is no WAV, FLAC, Ogg or MP3 file"
        raise UsageError(f"{prompt.where}: cannot read the audio {prompt.file}: {reason}") from None
    if not np.isfinite(samples).all():
        raise UsageError(f"{prompt.where}: {prompt.file} holds samples that are NaN or infinite")
    return np.asarray(resample_poly(samples, sampling_rate, own_rate))

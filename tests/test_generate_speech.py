"""`opdiff generate` on a tiny Whisper, and on kinds of model that it does not take."""

import json

import numpy as np
import pytest
import soundfile
import tiny_models
import transformers as hf
from doubles.openai_server import Double, serving

from opdiff.generation import media
from opdiff.generation.prompts import Prompt

COMMAND = ("generate", "reference", "--prompts", "prompts.txt", "--max-new-tokens", 12)
PITCHES = (440, 2500)


def tone(pitch, rate=16000, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(int(rate * seconds)) / rate)


@pytest.fixture
def model(project):
    for pitch in PITCHES:
        soundfile.write(f"{pitch}.wav", tone(pitch), 16000, "FLOAT")
    project("prompts.txt", "\n".join(f"{pitch}.wav" for pitch in PITCHES))
    return tiny_models.whisper("reference")


def transcribed(model, **settings):
    """What transformers' own `generate` makes of each file, with the start."""
    extractor = hf.WhisperFeatureExtractor.from_pretrained("reference")
    features = [extractor(tone(pitch), sampling_rate=16000, return_tensors="pt").input_features for pitch in PITCHES]
    options = {"max_new_tokens": 12, "return_dict_in_generate": True, "task": "transcribe", **settings}
    return [model.generate(one, **options).sequences[0].tolist() for one in features]


@pytest.mark.parametrize("words", ["--attention eager", "-d bfloat16 --batch"])
def test_an_honest_whisper_passes(cli, model, words):
    ran = cli(*COMMAND, *words.split())
    assert ran.status == 0, ran.out + ran.err


def test_a_fault_in_its_encoder_is_placed(cli, model):
    tiny_models.whisper("candidate", lambda model: model.model.encoder.conv2.weight.mul_(1.01))
    found = cli(*COMMAND, "--candidate", "candidate").data["generation"]
    assert (found["cause"], found["part"], found["module"]) == ("model", "encoder", "model.encoder.conv2")


def test_other_audio_features_are_reported(cli, model):
    tiny_models.whisper("candidate")
    hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1, n_fft=512).save_pretrained("candidate")
    assert cli(*COMMAND, "--candidate", "candidate").out.startswith("MODEL  the audio features differ")


@pytest.mark.parametrize("first", [0, 4])
@pytest.mark.parametrize("settings", [{}, {"language": "German"}, {"language": "en", "task": "translate"}])
def test_the_reference_starts_as_transformers_does(cli, project, model, first, settings):
    entries = [json.dumps({"token_ids": tokens[first:]}) for tokens in transcribed(model, **settings)]
    words = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    ran = cli(*COMMAND, "--recording", project("r.jsonl", "\n".join(entries)), *words)
    assert (ran.status, ran.data["cause"]) == (0, "same"), ran.out + ran.err


def test_another_language_is_a_setting(cli, project, model):
    entries = [json.dumps({"token_ids": tokens}) for tokens in transcribed(model, language="de")]
    for candidate in (("--recording", project("r.jsonl", "\n".join(entries))), ("--candidate-set", "language=de")):
        found = cli(*COMMAND, "--set", "language=en", *candidate).data["generation"]
        assert (found["cause"], found["setting"]) == ("decoding-config", "language")


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("zq", 1)])
def test_a_server_transcribes_the_files(cli, model, ending, status):
    tokenizer = hf.AutoTokenizer.from_pretrained("reference")
    texts = [tokenizer.decode(tokens[4 : 16 - len(ending)]) + ending for tokens in transcribed(model)]
    server = Double(model, tokenizer)
    server.intercept = lambda handler, body: handler.answer(200, {"text": texts[b"2500.wav" in body]})
    with serving(server) as url:
        ran = cli(*COMMAND, "--server", url)
    assert ran.status == status, ran.out + ran.err
    assert {path for path, _ in server.requests} == {"/v1/audio/transcriptions"}


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 44100), ("a.flac", 8000)])
def test_audio_is_mixed_down_and_resampled(tmp_path, name, rate):
    soundfile.write(tmp_path / name, np.stack([1.5 * tone(440, rate), 0.5 * tone(440, rate)], axis=1), rate)
    samples = media.sound(Prompt("", tmp_path, name), 16000, 30)
    np.testing.assert_allclose(samples[100:-100], tone(440)[100:-100], atol=2e-3)


@pytest.mark.parametrize(
    ("line", "named"),
    [("long.wav", "lasts 2.0 s"), ("absent.wav", "No such file"), ("reference/config.json", "no WAV, FLAC")],
)
def test_bad_audio_is_refused(cli, project, model, line, named):
    soundfile.write("long.wav", tone(440, seconds=2), 16000)
    project("prompts.txt", line)
    ran = cli(*COMMAND)
    assert ran.status == 2
    assert named in ran.err


@pytest.mark.parametrize("kind", ["bert", "wav2vec2", "vit", "speech_to_text"])
def test_another_kind_of_model_gets_one_line(cli, project, kind):
    hf.AutoConfig.for_model(kind).save_pretrained("reference")
    project("prompts.txt", "Hi")
    ran = cli(*COMMAND)
    assert ran.status == 2
    (line,) = ran.err.splitlines()
    assert f"is a {kind} model" in line

import io

import numpy as np
import pytest
import soundfile

from torchbayes import InputError, ModelWarning
from torchbayes.data import read_audio
from torchbayes.data.formats import audio

RATE, SAMPLES = 16_000, 2**20 + 50_000
# The noise makes the first frames large, so that a guess at the length from them falls short.
NOISE = np.random.default_rng(0).normal(0, 0.05, SAMPLES) * (np.arange(SAMPLES) < SAMPLES // 8)
SOUND = 0.3 * np.sin(0.05 * np.arange(SAMPLES)) + NOISE


def encoded(kind, samples=SAMPLES, **settings):
    content = io.BytesIO()
    soundfile.write(content, SOUND[:samples], RATE, format=kind, **settings)
    return content.getvalue()


def test_a_long_mp3_has_the_samples_of_one_whole_read(tmp_path):
    (file := tmp_path / "a.mp3").write_bytes(bytes(300) + encoded("MP3") + b"TAG" + bytes(125))
    np.testing.assert_allclose(read_audio(file)[0], soundfile.read(file)[0], atol=1e-6)


def test_a_flac_whose_header_has_no_length(tmp_path, monkeypatch):
    whole = encoded("FLAC")
    (file := tmp_path / "a.flac").write_bytes(whole[:21] + bytes([whole[21] & 0xF0]) + bytes(4) + whole[26:])
    np.testing.assert_array_equal(read_audio(file)[0], soundfile.read(io.BytesIO(whole), dtype="float32")[0])
    monkeypatch.setattr(audio, "MOST_SAMPLES", 2**20)
    with pytest.raises(InputError, match="Cut it into parts"):
        read_audio(file)


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_two_recordings_joined_are_not_cut_short_in_silence(kind, tmp_path):
    (file := tmp_path / f"a.{kind}").write_bytes(encoded(kind, 3 * RATE))
    assert len(read_audio(file)[0]) == 3 * RATE
    file.write_bytes(2 * file.read_bytes())
    with pytest.warns(ModelWarning, match=r"only to 3\.0 s"):
        read_audio(file)


def test_nor_is_an_mp3_of_varying_rate_without_its_length(tmp_path):
    whole = encoded("MP3", bitrate_mode="VARIABLE", compression_level=0.5)
    (file := tmp_path / "a.mp3").write_bytes(whole[whole.index(whole[:2], 4) :])
    with pytest.warns(ModelWarning, match="lack its length"):
        read_audio(file)

import numpy as np
import pytest
import soundfile
import torch
from scipy import fft, signal

from tests.checks import assert_close
from torchbayes import InputError
from torchbayes.data import bundled_path, read_audio
from torchbayes.speech import cepstra


def test_cepstra_agree_with_a_frame_by_frame_computation(device):
    samples, rate = read_audio(bundled_path("hello"))
    found = cepstra(samples.to(device), rate)
    emphasised = signal.lfilter([1, -0.97], 1, samples.double().numpy())[1:]
    corners = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 28) / 2595) - 1)
    triangles = np.array([np.interp(fft.rfftfreq(256, 1 / rate), corners[k : k + 3], [0, 1, 0]) for k in range(26)])
    for frame in (20, 100, 150):
        power = np.abs(fft.rfft(emphasised[80 * frame :][:200] * np.hamming(200), 256)) ** 2
        assert_close(found.values[frame], fft.dct(np.log(triangles @ power), norm="ortho")[:13], 1e-8)
    assert found.seconds(100) == pytest.approx(1.0075)


def test_silence_is_finite_and_a_click_is_too_short(device):
    assert cepstra(torch.zeros(800, device=device), 8000).values.isfinite().all()
    with pytest.raises(InputError, match="shorter than one frame"):
        cepstra(torch.zeros(50, device=device), 8000)


def test_channels_are_averaged_and_a_false_wav_is_named(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile([0.5, 0.0], (100, 1)), 44100)
    samples, rate = read_audio(tmp_path / "a.wav")
    assert (samples.tolist(), rate) == ([0.25] * 100, 44100)
    (tmp_path / "b.wav").write_text("not sound")
    with pytest.raises(InputError, match=r"b\.wav cannot be read as sound"):
        read_audio(tmp_path / "b.wav")

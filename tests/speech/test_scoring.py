import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from torchbayes import InputError
from torchbayes.data.formats.audio import read_rttm
from torchbayes.speech import Turn, rttm
from torchbayes.speech.turns import diarisation_error, wrong_speaker_share

TURNS = st.builds(
    lambda start, length, speaker: Turn(start / 10, (start + length) / 10, speaker),
    st.integers(0, 200),
    st.integers(1, 60),
    st.integers(0, 3),
)


def annotation(turns):
    made = Annotation()
    for track, (start, stop, speaker) in enumerate(turns):
        made[Segment(start, stop), track] = speaker
    return made.support()  # a voice does not overlap itself


@given(found=st.lists(TURNS, max_size=8), truth=st.lists(TURNS, min_size=1, max_size=8))
def test_the_error_and_its_parts_are_pyannotes(found, truth):
    theirs = DiarizationErrorRate()(annotation(truth), annotation(found), uem=Timeline([Segment(0, 30)]), detailed=True)
    parts = [theirs[name] / theirs["total"] for name in ("missed detection", "false alarm", "confusion")]
    assert list(diarisation_error(found, truth).values()) == pytest.approx([sum(parts), *parts], abs=1e-9)


def test_the_wrong_speakers_share_leaves_out_overlaps_and_fills_gaps():
    truth, found = [Turn(0, 6, 0), Turn(5, 10, 1)], [Turn(1, 2, 7), Turn(4, 9, 3)]
    assert wrong_speaker_share(found, truth) == pytest.approx(2 / 9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_rttm_file_as_people_save_it(tmp_path, encoding):
    turns = [Turn(0.5, 2.0, 0), Turn(2.0, 3.25, 1)]
    ours = rttm(turns[::-1], "my call").replace("speaker_", "Zoë No ").replace(" 1 0.5", "\t1\t0.5")
    text = ";; a comment\n\nSPKR-INFO my_call 1 <NA>\n" + rttm([Turn(9, 10, 0)], "other") + ours
    (tmp_path / "t.rttm").write_text(text, encoding, newline="\r\n")
    assert read_rttm(tmp_path / "t.rttm", "my call") == turns
    with pytest.raises(InputError, match='none of "third"'):
        read_rttm(tmp_path / "t.rttm", "third")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line"),
        ("SPEAKER a 1 0,5 1 x x b", "line 1: fields"),
        ("\nSPEAKER a 1 nan 1 x x b", "line 2"),
        ("SPEAKER", "fields"),
    ],
)
def test_a_bad_rttm_file_is_placed(tmp_path, text, cause):
    (tmp_path / "t.rttm").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_rttm(tmp_path / "t.rttm", "a")

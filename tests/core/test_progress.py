import io

import pytest

from torchbayes.core import jobs


@pytest.mark.parametrize(
    ("terminal", "label", "shown"), [(True, "Searching", True), (False, "Searching", False), (True, None, False)]
)
def test_a_bar_appears_only_on_a_terminal_and_loses_no_step(monkeypatch, terminal, label, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0)
    assert list(jobs.tracked(range(5), label)) == [0, 1, 2, 3, 4]
    assert ("Searching" in stream.getvalue()) == shown

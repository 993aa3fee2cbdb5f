import io
import sys
import threading

import pytest

from ppl_pfn.utils import progress as progress_module
from ppl_pfn.utils.progress import suspend_progress, track_progress


class RecordingStream(io.StringIO):
    def __init__(self, is_terminal, expected_text):
        super().__init__()
        self.is_terminal, self.expected_text, self.has_text = is_terminal, expected_text, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        count = super().write(text)
        if self.expected_text in text:
            self.has_text.set()
        return count


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    for name in ("BAR_DELAY", "BAR_INTERVAL", "LINE_DELAY"):
        monkeypatch.setattr(progress_module, name, 0.01)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_nested_stages_show_while_the_work_reports_nothing(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", stream := RecordingStream(is_terminal, "outer, inner 25%"))
    with track_progress("outer"), track_progress("inner") as report_progress, track_progress("hidden", shown=False):
        report_progress(0.25)
        assert stream.has_text.wait(30)
    assert "hidden" not in stream.getvalue()
    assert ("\r" in stream.getvalue()) == is_terminal
    assert is_terminal or all(line.startswith("progress: outer") for line in stream.getvalue().splitlines())


def test_nothing_shows_while_suspended(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := RecordingStream(False, "inner"))
    with track_progress("outer"), suspend_progress(), track_progress("inner"):
        assert not stream.has_text.wait(0.1)

import io
import sys
import threading

from treepolicy import progress


def test_lines_go_on_while_the_work_reports_nothing(monkeypatch):
    enough = threading.Event()

    class Log(io.StringIO):
        def flush(self):
            if self.getvalue().count("Fitting: 1/5 slow") >= 3:
                enough.set()

    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.001)
    monkeypatch.setattr(sys, "stderr", Log())
    with progress.progress("Fitting", 5) as advance:
        advance(1, "slow")
        assert enough.wait(60)

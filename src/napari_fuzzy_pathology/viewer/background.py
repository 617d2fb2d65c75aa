"""Run functions off the GUI thread."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

from ..progress import Progress

_MIN_ELAPSED_SECONDS, _MIN_FRACTION = 5, 0.02


class BackgroundTask:
    """A function that runs on its own thread.

    The GUI thread polls it. No signal crosses threads, so a panel may close at any time.
    """

    def __init__(self, function: Callable[[Progress], object]) -> None:
        self.step, self.fraction = "Starting", 0.0
        self.future: Future[object] = Future()
        self._start_time = time.monotonic()
        self._cancelled = threading.Event()
        threading.Thread(target=self._run, args=[function], name="fuzzy-pathology").start()

    def cancel(self) -> None:
        """Make the function's next progress call raise `CancelledError`."""
        self._cancelled.set()

    def format_remaining_time(self) -> str:
        """Return an estimate for the status line, or "" while it would be unreliable."""
        elapsed = time.monotonic() - self._start_time
        if elapsed < _MIN_ELAPSED_SECONDS or self.fraction < _MIN_FRACTION:
            return ""
        seconds = elapsed * (1 - self.fraction) / self.fraction
        duration = f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
        return f" About {duration} left."

    def _report_progress(self, step: str, fraction: float) -> None:
        if self._cancelled.is_set() or not threading.main_thread().is_alive():
            raise CancelledError
        self.step, self.fraction = step, fraction

    def _run(self, function: Callable[[Progress], object]) -> None:
        try:
            self.future.set_result(function(self._report_progress))
        except Exception as error:
            self.future.set_exception(error)

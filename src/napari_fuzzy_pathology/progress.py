"""How long-running functions report on their work."""

import threading
from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the current step's name and the share done, 0 to 1. Raise from it to cancel."""

COMPILING = threading.Event()
"""Set while kernels are compiled, during which no step can report anything."""


def explained(step: str) -> str:
    """Return a step's name or, if the wait is for the compiler, say so."""
    return "Compiling for this computer, on first use only" if COMPILING.is_set() else step


def silent(step: str, share: float) -> None:
    """Report to nobody."""


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback for a sub-task that fills ``start`` to ``stop`` of the whole."""
    return lambda step, share: progress(step, start + share * (stop - start))


def in_turns(progress: Progress, count: int) -> list[Progress]:
    """Return a callback for each of ``count`` equal parts of the work."""
    return [part_of(progress, done / count, (done + 1) / count) for done in range(count)]

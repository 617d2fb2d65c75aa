"""Run named tasks on any executor, and find out which of them crash their process."""

import gc
import threading
import traceback
from collections.abc import Callable, Container, Generator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing
from functools import partial
from itertools import batched
from queue import Empty, SimpleQueue
from typing import Any

from ..errors import InputError, describe
from ..progress import Progress
from ..threads import stream_on_cores
from .executors import Reporter, TaskError, WorkerCrashError

type Task[Result] = Callable[[Progress], Result]

_MAX_THREADS = 4
_HEARTBEAT_SECONDS = 0.5


class _Tracker:
    """Sums the progress of tasks, and cancels them once the callback has raised."""

    def __init__(self, names: list[str], progress: Progress) -> None:
        self.cancelled, self._lock = threading.Event(), threading.RLock()
        self._fractions, self._total = dict.fromkeys(names, 0.0), 0.0
        self._progress, self._step = progress, "Waiting for workers"

    def report(self, name: str, step: str, fraction: float) -> None:
        with self._lock:
            self._total += fraction - self._fractions[name]
            self._fractions[name], self._step = fraction, f"{name}: {step}" if name else step
            self.repeat_report()

    def repeat_report(self) -> None:
        with self._lock:
            if self.cancelled.is_set():
                raise CancelledError
            self._progress(self._step, min(max(self._total / len(self._fractions), 0), 1))


def run_tasks[Result](
    executor: Executor,
    tasks: Mapping[str, Task[Result]],
    progress: Progress,
    small_names: Container[str] = (),
    batch_size: int = 1,
) -> Generator[tuple[str, Result | TaskError]]:
    """Yield each task's name with its result, or with the error that ended it.

    Tasks in ``small_names`` go out ``batch_size`` at a time, and run on several threads. A task
    fails with `WorkerCrashError` only if its process dies again when it runs alone. Tasks must
    therefore be safe to repeat.
    """
    tracker, retry_queue = _Tracker([*tasks], progress), list[str]()

    def run_batches(
        batches: list[tuple[str, ...]], *, is_retry: bool
    ) -> Generator[tuple[str, Result | TaskError]]:
        finished: SimpleQueue[Future[Any]] = SimpleQueue()
        pending = {}
        try:
            for names in batches:
                function = partial(_run_batch, {name: tasks[name] for name in names})
                pending[future := executor.submit(function, tracker.report)] = names
                future.add_done_callback(finished.put)
            while pending:
                try:
                    names = pending.pop(future := finished.get(timeout=_HEARTBEAT_SECONDS))
                except Empty:
                    tracker.repeat_report()  # So that the user can cancel a silent task.
                    continue
                if isinstance(crash := future.exception(), WorkerCrashError) and not is_retry:
                    retry_queue.extend(names)
                    continue
                outcomes = {names[0]: crash} if isinstance(crash, TaskError) else future.result()
                for name, outcome in outcomes.items():
                    tracker.report(name, "Failed" if isinstance(outcome, TaskError) else "Done", 1)
                    yield name, outcome
        except BaseException:
            tracker.cancelled.set()
            for future in pending:
                future.cancel()
            raise

    small = [name for name in tasks if name in small_names]
    large = [(name,) for name in tasks if name not in small_names]
    yield from run_batches([*batched(small, batch_size, strict=False), *large], is_retry=False)
    for name in retry_queue:
        yield from run_batches([(name,)], is_retry=True)


def run_task[Result](executor: Executor, task: Task[Result], progress: Progress) -> Result:
    """Return the result of one task, or raise its error."""
    ((_, outcome),) = run_tasks(executor, {"": task}, progress)
    if isinstance(outcome, TaskError):
        outcome.add_note(outcome.traceback)
        raise outcome
    return outcome


def map_quickly[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: list[Item], progress: Progress
) -> dict[Item, Result]:
    """Apply a function that only reads headers. Items that fail or crash are left out."""
    tasks = {str(n): partial(_call_silently, function, item) for n, item in enumerate(items)}

    def report(_: str, fraction: float) -> None:
        progress("Reading the files' headers", fraction)

    with closing(run_tasks(executor, tasks, report, tasks, batch_size=64)) as outcomes:
        return {items[int(n)]: value for n, value in outcomes if not isinstance(value, TaskError)}


def _call_silently(function: Callable[[Any], Any], item: Any, _: Progress) -> Any:
    return function(item)


def _run_batch(tasks: Mapping[str, Task[Any]], report: Reporter) -> dict[str, Any]:
    def run(name: str) -> tuple[str, Any]:
        report(name, "Reading", 0)
        try:
            return name, tasks[name](partial(report, name))
        except Exception as error:
            report(name, "Stopped", 1)  # If the user cancelled, this raises again.
            # The error itself would keep the image in memory, and may not unpickle.
            details = "" if isinstance(error, InputError) else traceback.format_exc()
            return name, TaskError(describe(error), details)

    if len(tasks) > 1:
        return dict(stream_on_cores(run, [*tasks], _MAX_THREADS))
    outcomes = dict(map(run, tasks))
    gc.collect()  # Two large images must not be in memory at once.
    return outcomes

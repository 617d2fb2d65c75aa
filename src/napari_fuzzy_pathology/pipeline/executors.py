"""Executors for tasks that report progress: a thread, loky's processes, or a Dask cluster.

Each takes ``submit(function, report)``, and calls ``function`` with a callback that reaches
``report`` if it can. A future whose process died raises `WorkerCrashError`.
"""

import faulthandler
import gc
import logging
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import LifoQueue
from typing import Any

import cloudpickle
import loky

from ..errors import InputError
from ..models.backends.devices import WORKER_VARIABLE
from ..progress import COMPILING
from ..threads import CORES_VARIABLE, core_count
from .precompilation import schedule_precompilation

type Reporter = Callable[..., None]

_POLL_SECONDS = 0.02

_connection: Connection
"""In a worker process, its end of the pipe to the parent."""
_send_lock = threading.Lock()


class TaskError(InputError):
    """A task's failure, in a form that any process can unpickle."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class WorkerCrashError(TaskError):
    """The process that ran a task died."""

    @classmethod
    def from_traceback(cls, traceback: str) -> WorkerCrashError:
        return cls(
            "It killed its process, for lack of memory or by crashing a library: "
            "close other programs, or export it again as a tiled TIFF.",
            traceback,
        )


class ProcessExecutor(ThreadPoolExecutor):
    """Runs each task in one of ``worker_count`` processes, which start on demand."""

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._workers = [_Worker(index, worker_count) for index in range(worker_count)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)

    def submit(self, function: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        return super().submit(self._run_on_idle_worker, function, *args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for worker in self._workers:
            worker.cancelled.set()
        super().shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def _run_on_idle_worker(self, function: Callable[..., Any], report: Reporter) -> Any:
        worker = self._idle.get()
        try:
            return worker.run(function, report)
        finally:
            self._idle.put(worker)


class _Worker:
    """One process. A crash breaks a whole loky executor, so each process has a separate one."""

    def __init__(self, index: int, worker_count: int) -> None:
        self.cancelled, self._resources = threading.Event(), ExitStack()
        self._executor: loky.ProcessPoolExecutor | None = None
        # Loaded networks look like a leak to loky, which would replace the process.
        self._environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
        if worker_count > 1:
            cores = max(1, core_count() // worker_count)
            self._environment |= {WORKER_VARIABLE: str(index), CORES_VARIABLE: str(cores)}

    def run(self, function: Callable[..., Any], report: Reporter) -> Any:
        executor = self._executor or self._start()
        try:
            future = executor.submit(_run_in_worker, cloudpickle.dumps(function))
            while not self.cancelled.is_set():
                is_done = wait([future], _POLL_SECONDS).done
                while self._connection.poll():
                    self._relay_message(self._connection.recv(), report)
                if is_done:
                    return future.result()
        except BrokenExecutor as error:
            traceback = self._fault_log.read_text(errors="replace") or str(error)
            self.stop()
            raise WorkerCrashError.from_traceback(traceback) from None

    def stop(self) -> None:
        self._resources.close()
        self._executor = None

    def _start(self) -> loky.ProcessPoolExecutor:
        enter = self._resources.enter_context
        self._connection, remote = (enter(end) for end in Pipe())
        self._fault_log = Path(enter(tempfile.TemporaryDirectory())) / "fault.log"
        self._fault_log.touch()
        self._executor = loky.ProcessPoolExecutor(
            1,
            initializer=_initialize_worker,
            initargs=(remote, self._fault_log),
            env=self._environment,
        )
        self._resources.callback(self._executor.shutdown, kill_workers=True)
        self._resources.callback(COMPILING.clear)
        try:
            self._executor.submit(int).result()
        except BrokenExecutor as error:  # No input is at fault.
            self.stop()
            raise ChildProcessError(0, "The worker process did not start") from error
        return self._executor

    @staticmethod
    def _relay_message(message: tuple[Any, ...] | bool, report: Reporter) -> None:
        if isinstance(message, tuple):
            report(*message)
        else:
            (COMPILING.set if message else COMPILING.clear)()


def _initialize_worker(connection: Connection, fault_log: Path) -> None:
    global _connection
    _connection = connection
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl+C ends.
    faulthandler.enable(os.open(fault_log, os.O_WRONLY))
    # Sweeping numba's and pandas's many lasting objects for cycles took a third of a short run.
    gc.set_threshold(50_000)
    threading.Thread(target=_watch_parent, daemon=True).start()
    schedule_precompilation()


def _watch_parent() -> None:
    """Tell the parent when kernels are compiled, and exit when it closes the pipe or dies."""
    is_compiling = False
    with suppress(OSError):
        while not _connection.poll(0.25):
            if is_compiling != COMPILING.is_set():
                _send_message(is_compiling := not is_compiling)
    os._exit(1)


def _send_message(message: object) -> None:
    with _send_lock:
        _connection.send(message)


# Both unpickle within the task, because loky and Dask end a worker that cannot unpickle its task.
def _run_in_worker(function: bytes) -> Any:
    return cloudpickle.loads(function)(lambda *message: _send_message(message))


def _run_on_cluster(function: bytes) -> Any:
    return cloudpickle.loads(function)(lambda *_: None)


class DaskExecutor(Executor):
    """Runs tasks on the cluster whose scheduler is at ``address``. It relays no progress."""

    def __init__(self, address: str) -> None:
        import distributed

        self._address, self._resources = address, ExitStack()
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except OSError as error:
            raise InputError(f"No Dask scheduler answers at {address}: start it first.") from error
        # The client logs a page of tracebacks for what gets one sentence here.
        logger = logging.getLogger("distributed.client")
        self._resources.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        self._resources.enter_context(self._client)

    def submit(self, function: Callable[..., Any], /, *_: Any, **__: Any) -> Future[Any]:
        import distributed

        future: Future[Any] = Future()

        def copy_outcome(remote: distributed.Future[Any]) -> None:
            try:
                future.set_result(remote.result())
            except distributed.KilledWorker as error:
                advice = "A Dask worker should have --memory-limit 0."
                future.set_exception(WorkerCrashError.from_traceback(f"{error}\n{advice}"))
            except Exception as error:
                future.set_exception(error if remote.status == "error" else self._create_error())

        if self._client.status != "running":
            raise self._create_error()
        future.set_running_or_notify_cancel()
        remote = self._client.submit(_run_on_cluster, cloudpickle.dumps(function), pure=False)
        remote.add_done_callback(copy_outcome)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._resources.close()

    def _create_error(self) -> InputError:
        return InputError(
            f"The Dask scheduler at {self._address} was lost: "
            "once it is back, the same command finishes the inputs that are left."
        )

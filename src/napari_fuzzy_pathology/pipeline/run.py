"""Run a job on many inputs, doing only what is left to do."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ..errors import InputError, printable
from ..output_directories import MANIFEST_FILE, is_output_directory
from ..progress import Progress, part_of, silent
from ..storage import PathLike, short_digest
from .executors import DaskExecutor, ProcessExecutor, TaskError
from .fitting import fit_cohort
from .inputs import Input, find_files, format_name, make_absolute
from .jobs import InputTask, Job
from .records import Failure, Location, Record
from .report import REPORT_FILE, remove_report
from .sample_sheets import Sample, SampleSheet
from .scheduling import map_quickly, run_task, run_tasks
from .segment_job import SIZE_OPTIONS, has_size_options
from .store import ARCHIVE, ResultStore
from .summary import POOLED_FILES, SUMMARY_FILE, Summary, list_samples
from .tracking import ImageTracker
from .updating import apply_pending_saves, update_store

LOG_FILE = "errors.log"

_MAX_LISTED = 3
_MAX_BATCH_SIZE = 32

_logger = logging.getLogger(__name__)


@dataclass
class Report:
    """The outcome of each input, by name. ``notes`` are about the whole output directory."""

    done: list[str] = field(default_factory=list)
    already_done: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, int] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, record: Record, *, is_new: bool) -> None:
        (self.done if is_new else self.already_done).append(name)
        if remarks := record.summary.get("remarks"):
            self.remarks[name] = str(remarks)
        if record.damaged_tiles:
            self.damaged[name] = record.damaged_tiles

    def sentences(self) -> list[str]:
        """Return the messages for the user. The last has the totals."""
        lines = [f"{name}: {cause}" for name, cause in self.failed.items()]
        lines += [
            f"{n}: {count} damaged tiles were read as glass." for n, count in self.damaged.items()
        ]
        lines += [f"{name}: {text}" for name, text in self.remarks.items()][:_MAX_LISTED]
        if (count := len(self.remarks) - _MAX_LISTED) > 0:
            lines.append(f"{SUMMARY_FILE} has remarks on {count} more.")
        if count := len(self.set_aside):
            lines.append(f"Outdated results of {count} inputs were moved to {ARCHIVE}.")
        counts = len(self.done), len(self.already_done), len(self.failed)
        return [*lines, *self.notes, "{} done, {} done before, {} failed.".format(*counts)]


def run_cohort(
    job: Job,
    inputs: Sequence[PathLike],
    out: PathLike,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    isolated: bool = True,
    samples: PathLike | None = None,
    report: bool = True,
    progress: Progress = silent,
) -> Report:
    """Run a `SegmentJob` or a `HeatmapJob` on files and directories.

    An input that fails, or crashes its process, is reported and does not stop the others. Running
    again finishes what is left. Results that are replaced move to ``out/earlier-results``.

    Parameters
    ----------
    job : SegmentJob or HeatmapJob
    inputs : list of paths
    out : path
        Gets a directory for each file or scene, ``summary.csv`` and ``run.json``.
    workers : int
        The number of processes on this machine.
    scheduler : str, optional
        The address of a Dask cluster whose workers see the same files.
    isolated : bool
        With False and one worker, the inputs are read in this process. That saves starting
        another, but an input that crashes ends the program.
    samples : path, optional
        A CSV file with a column ``image``. Its columns join the summary, and the report compares
        those of ``group``. By default, the last one given.
    report : bool
        Whether to end with `write_report`.
    progress : callable
        Called with a step's name and the fraction done. Raise from it to cancel.

    Returns
    -------
    Report
        With the names that are ``done``, ``already_done`` and ``failed``, and ``sentences()``.
    """
    if workers < 1:
        raise InputError(f"workers must be 1 or more, got {workers}.")
    root, paths = make_absolute(Path(out)), [make_absolute(Path(path)) for path in inputs]
    depths = find_files(paths)
    nonexistent = {
        format_name(path, depths.pop(path)): printable(f"There is no file or folder at {path}.")
        for path in [path for path in depths if not path.exists()]
    }
    if not depths:
        return Report(failed=nonexistent)
    # A directory without any image may be where a drive was mounted.
    searched = [d for d in paths if d.is_dir() and any(path.is_relative_to(d) for path in depths)]
    _check_output_directory(root, depths)
    sheet = None if samples is None else SampleSheet.from_csv(samples)
    outcomes, setup = Report(), part_of(progress, 0, 0)
    with ExitStack() as executors:
        local = ProcessExecutor(workers) if isolated or workers > 1 else ThreadPoolExecutor(1)
        job = run_task(executors.enter_context(local), job.prepare, setup)
        with ResultStore.lock(root, job.command) as store:
            store.write_manifest()
            try:
                with executors.pop_all() as running:  # No task may outlive the lock.
                    tracker = ImageTracker(store, local, setup)
                    items = tracker.track(depths, searched)
                    outcomes.set_aside += tracker.removed
                    _check_sample_sheet(sheet, store, items, outcomes)
                    _check_units(job, store, items, local, setup)
                    job = fit_cohort(job, items, store, local, setup) if job.needs_fit else job
                    tasks = _create_tasks(job, store, items, outcomes)
                    remote = scheduler and tasks and running.enter_context(DaskExecutor(scheduler))
                    batch_size = 1 if remote or workers > 1 else _MAX_BATCH_SIZE
                    _run_inputs(remote or local, tasks, batch_size, store, outcomes, progress)
            except BaseException:
                with suppress(OSError):
                    store.reload_records(job.command)
                    update_store(store, report=False)
                raise
            store.reload_records(job.command)
            summary = update_store(store, report=report, progress=part_of(progress, 1, 1))
    apply_pending_saves(root, report=report)
    outcomes.failed |= nonexistent
    outcomes.notes += _list_notes(summary, job.command)
    return outcomes


def write_report(
    out: PathLike, samples: PathLike | None = None, *, progress: Progress = silent
) -> Path:
    """Pool an output directory's tables, and write its report. `run_cohort` does this too.

    Parameters
    ----------
    out : path
    samples : path, optional
        As for `run_cohort`.
    progress : callable

    Returns
    -------
    pathlib.Path
        Of ``report.html``.
    """
    root, sheet = (
        make_absolute(Path(out)),
        None if samples is None else SampleSheet.from_csv(samples),
    )
    if is_output_directory(root):
        with ResultStore.lock(root) as store:
            if has_inputs := any(store.iter_entries()):
                _check_sample_sheet(sheet, store, [], Report())
                remove_report(root)
                update_store(store, report=True, progress=progress)
        if has_inputs:
            apply_pending_saves(root, report=True)
            return Path(out) / REPORT_FILE
    raise InputError(f"{out} holds no results: run segment or heatmap on it first.")


def _check_output_directory(root: Path, depths: Mapping[Path, int]) -> None:
    if root.is_file():
        raise InputError(f"{root} is a file: choose a folder for the results.")
    is_store = is_output_directory(root)
    for path, depth in depths.items():
        if (root / format_name(path, depth)).is_file() or (is_store and path.is_relative_to(root)):
            raise InputError(
                f"{path} lies where results go: choose a folder of their own for them."
            )
    for name in () if is_store else (SUMMARY_FILE, MANIFEST_FILE, REPORT_FILE, *POOLED_FILES):
        if (root / name).exists():
            raise InputError(
                f"{root / name} would be overwritten: move it, or choose another folder."
            )


def _check_sample_sheet(
    sheet: SampleSheet | None, store: ResultStore, inputs: Sequence[Input], outcomes: Report
) -> None:
    """Refuse ambiguous rows, warn of those that match nothing, and store a new sheet."""
    samples = list_samples(store)
    for name, file, scene in inputs:
        samples[name] = Sample(name if scene is None else name.rpartition("/")[0], file.path)
    matching = (sheet or SampleSheet.load(store.root)).match(samples)
    if matching.conflicts:
        raise InputError(printable(" ".join(matching.conflicts)))
    for sentence in matching.unmatched:
        _logger.warning("%s", sentence)
    if count := len(matching.unmatched):
        outcomes.notes.append(f"{count} rows of the sample sheet match no input.")
    if sheet:
        sheet.save(store.root)


def _check_units(
    job: Job, store: ResultStore, inputs: Sequence[Input], executor: Executor, progress: Progress
) -> None:
    """Refuse sizes that would be micrometres in some rows of the summary and pixels in others."""
    if not has_size_options(dict(job)):
        return
    records, outdated = store.records[job.command], {*store.runs[job.command].outdated}
    is_calibrated = {
        name: record.summary.get("pixel_size_um") is not None
        for name, record in records.items()
        if name not in outdated and has_size_options(record.settings)
    }
    unknown = []
    for item in inputs:
        if job.pixel_size:
            is_calibrated[item.name] = True
        elif item.name not in is_calibrated or records[item.name].settings.get("pixel_size"):
            is_calibrated.pop(item.name, None)
            unknown.append(item)
    sizes = map_quickly(executor, lambda item: item.open(None).pixel_size, unknown, progress)
    is_calibrated |= {item.name: size is not None for item, size in sizes.items()}
    if len({*is_calibrated.values()}) > 1:
        options = " and ".join(name for name in SIZE_OPTIONS if getattr(job, name))
        in_micrometres, in_pixels = (
            ", ".join(sorted(n for n, v in is_calibrated.items() if v is known)[:_MAX_LISTED])
            for known in (True, False)
        )
        raise InputError(
            f"{options} would be in micrometres for {in_micrometres} but in pixels for "
            f"{in_pixels}: give pixel_size for the latter, or run them into another folder."
        )


def _create_tasks(
    job: Job, store: ResultStore, inputs: Sequence[Input], outcomes: Report
) -> dict[str, InputTask]:
    """Return the tasks that are left to do."""
    store.start_run(job.command, settings := job.get_settings())
    tasks = {}
    for item in inputs:
        task, record = (
            InputTask(job, settings, item, store.root),
            store.records[job.command].get(item.name),
        )
        if record and task.is_satisfied_by(record):
            store.runs[job.command].failed.pop(item.name, None)
            outcomes.add(item.name, record, is_new=False)
        else:
            tasks[item.name] = task
    return tasks


def _run_inputs(
    executor: Executor,
    tasks: Mapping[str, InputTask],
    batch_size: int,
    store: ResultStore,
    outcomes: Report,
    progress: Progress,
) -> None:
    small_names = {name for name, task in tasks.items() if task.input.file.is_small}
    with closing(run_tasks(executor, tasks, progress, small_names, batch_size)) as stream:
        for name, outcome in stream:
            (_, file, scene), command = tasks[name].input, tasks[name].job.command
            if isinstance(outcome, Record):
                outcomes.add(name, outcome, is_new=True)
                outcomes.set_aside += [name] * (name in store.records[command])
                store.runs[command].failed.pop(name, None)
                continue
            outcomes.failed[name] = message = _log_error(store.root, name, outcome)
            source = Location.from_path(file.path, store.root)
            store.runs[command].failed[name] = Failure(source=source, scene=scene, error=message)


def _log_error(root: Path, name: str, error: TaskError) -> str:
    """Append any traceback to the log, and return the message for the user."""
    if not error.traceback:
        return str(error)
    with (root / LOG_FILE).open("a", encoding="utf-8") as log:
        time = datetime.now().astimezone().isoformat(timespec="seconds")
        log.write(printable(f"{time} {name}: {error}\n{error.traceback}\n"))
    return f"{error} {LOG_FILE} has the traceback."


def _list_notes(summary: Summary, command: str) -> Iterator[str]:
    statuses = Counter(row.status for row in summary.rows.values())
    for status in ("outdated", "missing", "damaged"):
        if statuses[status]:
            yield f"{SUMMARY_FILE} lists {statuses[status]} inputs as {status}."
    records = [row.records[command] for row in summary.rows.values() if command in row.records]
    if (count := len({short_digest(record.settings) for record in records})) > 1:
        yield f"{SUMMARY_FILE} mixes {count} sets of settings: run all inputs to make them alike."
    if count := sum(bool(record.overrides) for record in records):
        yield f"{count} inputs keep settings that were saved with their corrections."

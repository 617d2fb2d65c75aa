"""An output directory: its manifest, each input's records, and the archive of replaced results."""

import itertools
import platform
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ..errors import InputError
from ..formats import blaming_damage
from ..output_directories import MANIFEST_FILE, RESULTS_FORMAT, WORK_FILE, read_document
from ..storage import in_no_other_program, short_digest
from .migrations import is_legacy_record, merge_legacy_revision, migrate_record, migrate_run
from .records import COMMANDS, Entry, Record, Run
from .revisions import read_revision_document

ARCHIVE = "earlier-results"
PACKAGE = "napari-fuzzy-pathology"

_LIBRARIES = ("numpy", "numba", "opencv-python-headless", "torch", "onnxruntime", "tifffile")
_LOCK_TIMEOUT = 2  # In seconds. A run that was just killed needs a moment.
_STAGING_PREFIX = ".staging-"


class StoreLockedError(InputError):
    """Another command holds the lock of the output directory."""


@dataclass(frozen=True)
class ResultStore:
    """The manifest and the records of an output directory, each by command."""

    root: Path
    runs: dict[str, Run]
    records: dict[str, dict[str, Record]]

    @classmethod
    @contextmanager
    def lock(cls, root: Path, *new_commands: str, wait: bool = True) -> Generator[Self]:
        """Yield the store to one writer. The lock ends with the process, however that does."""
        try:
            lock = FileLock(root / ".lock").acquire(_LOCK_TIMEOUT if wait else 0)
        except Timeout:
            raise StoreLockedError(
                f"Another run is writing to {root}: wait for it to end, or choose another folder."
            ) from None
        with lock:
            runs = {command: Run() for command in new_commands}
            if (root / MANIFEST_FILE).exists():
                with RESULTS_FORMAT.reading_json(root / MANIFEST_FILE) as content:
                    runs |= {c: Run.model_validate(migrate_run(r)) for c, r in content.items()}
            runs = {command: runs[command] for command in COMMANDS if command in runs}
            yield cls(root, runs, {command: read_all_records(root, command) for command in runs})

    def iter_entries(self) -> Iterator[tuple[str, Entry]]:
        """Yield each record and each failure with its input's name."""
        for command, run in self.runs.items():
            yield from self.records[command].items()
            yield from run.failed.items()

    def reload_records(self, command: str) -> None:
        """Take in the records that tasks wrote, including those whose outcome never arrived."""
        old, run = self.records[command], self.runs[command]
        self.records[command] = new = read_all_records(self.root, command)
        rewritten = {
            name
            for name, record in new.items()
            if name not in old or record.image_id != old[name].image_id
        }
        run.outdated[:] = [name for name in run.outdated if name not in rewritten]
        # A legacy record is not rewritten when its image moves.
        new |= {name: old[name] for name in new.keys() & old if not new[name].image_id.times}
        self.write_manifest()

    def start_run(self, command: str, settings: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()}
        versions |= {name: version(name) for name in (PACKAGE, *_LIBRARIES)}
        changes = {"settings": settings, "versions": versions}
        self.runs[command] = self.runs[command].model_copy(update=changes)
        self.write_manifest()

    def write_manifest(self) -> None:
        content = {command: run.model_dump() for command, run in self.runs.items()}
        for run in content.values():
            run["failed"] = dict(sorted(run["failed"].items()))
        RESULTS_FORMAT.write_json(self.root / MANIFEST_FILE, content)

    def remove_input(self, name: str) -> bool:
        """Archive an input's results, and tell if it had any. Its corrections stay."""
        for run in self.runs.values():
            run.failed.pop(name, None)
        record_files = [f"{c}.json" for c in self.records if self.records[c].pop(name, None)]
        if record_files:
            paths = (path for path in (self.root / name).iterdir() if path.is_file())
            files = [path.name for path in paths if path.name not in (WORK_FILE, ".lock")]
            files.sort(key=record_files.__contains__)  # Last, so that a killed run repeats this.
            archive_files(self.root, name, "removed", files)
            prune_directories(self.root / name, self.root)
        return bool(record_files)

    def move_image(self, old: str, new: str, input_names: Iterable[str]) -> None:
        """Give the results of an image, with all of its scenes, another name."""
        (self.root / new).parent.mkdir(parents=True, exist_ok=True)
        (self.root / old).rename(self.root / new)
        prune_directories(self.root / old, self.root)
        tables: list[dict[str, Any]] = [*self.records.values()]
        tables += [run.failed for run in self.runs.values()]
        for name, table in itertools.product(input_names, tables):
            if name in table:
                table[new + name.removeprefix(old)] = table.pop(name)


def read_record(directory: Path, command: str) -> Record | None:
    """Return an input's record, or None if it has none or a damaged one."""
    if (content := read_document(path := directory / f"{command}.json")) is None:
        return None
    record = None
    with suppress(InputError), blaming_damage(path, "a record"):
        if not is_legacy_record(content):
            return Record.model_validate(content)
        record = Record.model_validate(migrate_record(content))
        revision, revision_content = read_revision_document(directory)
        if revision:
            return merge_legacy_revision(record, command, directory, revision, revision_content)
    return record


def read_records(directory: Path) -> dict[str, Record]:
    """Return an input's records by command."""
    return {command: record for command in COMMANDS if (record := read_record(directory, command))}


def read_all_records(root: Path, command: str) -> dict[str, Record]:
    """Return one command's records by input name."""
    names = list_directories(root, f"{command}.json")
    return {name: record for name in names if (record := read_record(root / name, command))}


def write_record(directory: Path, command: str, record: Record) -> None:
    RESULTS_FORMAT.write_json(directory / f"{command}.json", record.model_dump())


def list_directories(root: Path, file_name: str) -> list[str]:
    """Return the relative paths of the directories that hold ``file_name``, outside the archive."""
    names = []
    for directory, children, files in root.walk():
        if directory == root and ARCHIVE in children:
            children.remove(ARCHIVE)
        if file_name in files and directory != root:
            names.append(directory.relative_to(root).as_posix())
    return sorted(names)


@contextmanager
def create_staging_directory(root: Path, name: str) -> Generator[Path]:
    """Yield a directory for an input's new files, so that a failure leaves its old ones intact."""
    (directory := root / name).mkdir(parents=True, exist_ok=True)
    for leftover in directory.glob(f"{_STAGING_PREFIX}*"):  # Of a process that was killed.
        shutil.rmtree(leftover, ignore_errors=True)
    for leftover in directory.glob(".draft-*"):
        leftover.unlink(missing_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=directory) as staging:
            yield Path(staging)
    finally:
        with suppress(OSError):
            directory.rmdir()


def commit_result(root: Path, name: str, command: str, staging: Path, record: Record) -> None:
    """Replace an input's result by ``record`` and the files in ``staging``.

    The old files are archived, unless they were derived from an earlier correction alone.
    """
    directory, staged = root / name, sorted(path.name for path in staging.iterdir())
    if old := read_record(directory, command):
        local = [file for file in old.files if "/" not in file]
        replaced = [*staged, *(file for file in local if file not in record.files)]
        is_derived = old.corrected_parts and old.corrected_parts == record.corrected_parts
        is_same = old.settings == record.settings and old.image_id == record.image_id
        if is_derived and is_same and len(local) == len(old.files) and old.is_complete(directory):
            for file in replaced[len(staged) :]:
                (directory / file).unlink()
        else:
            label = f"{command}-{short_digest(old.settings)}"
            archive_files(root, name, label, [*replaced, f"{command}.json"])
    for file in staged:
        with in_no_other_program(directory / file):
            (staging / file).replace(directory / file)
    write_record(directory, command, record)


def archive_files(root: Path, name: str, label: str, files: Sequence[str]) -> None:
    """Move those ``files`` that ``root/name`` holds into the first numbered archive with room."""
    paths = [path for file in files if (path := root / name / Path(file).name).is_file()]
    for number in itertools.count(1):
        target = root / ARCHIVE / f"{label}-{number}" / name
        if not any((target / Path(file).name).exists() for file in files):
            break
    for path in paths:
        target.mkdir(parents=True, exist_ok=True)
        with in_no_other_program(path):
            path.replace(target / path.name)


def prune_directories(directory: Path, root: Path) -> None:
    """Remove ``directory`` and its parents below ``root``, as far as they are empty."""
    for path in (directory, *directory.parents)[: len(directory.relative_to(root).parts)]:
        with suppress(OSError):
            path.rmdir()

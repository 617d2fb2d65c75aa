"""The saves in one directory: ``work.json`` names the current one, and none is ever edited."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from ..formats import Content, Format
from ..output_directories import WORK_FILE
from .migrations import migrate_revision
from .records import ImageId, Location, Revision

WORK_FORMAT = Format("saved work", 2)


def lock_revisions(directory: Path) -> FileLock:
    """Return the lock that a save holds, and a run while it reads the current revision."""
    return FileLock(directory / ".lock")


def read_revision(directory: Path) -> Revision | None:
    """Return the current revision. Deleting its files is a way to drop it."""
    return read_revision_document(directory)[0]


def read_revision_document(directory: Path) -> tuple[Revision | None, Content]:
    if not (directory / WORK_FILE).is_file():
        return None, {}
    with WORK_FORMAT.reading_json(directory / WORK_FILE) as content:
        revision = Revision.model_validate(migrate_revision(content))
    return revision if (directory / revision.directory).is_dir() else None, content


def write_revision(directory: Path, revision: Revision) -> None:
    WORK_FORMAT.write_json(directory / WORK_FILE, revision.model_dump())


def archive_revision(directory: Path, revision: Revision, *, is_displaced: bool = False) -> Path:
    """Copy a revision to a directory that opens by itself, and that no save replaces."""
    archive = directory / f"earlier-{revision.directory}"
    _copy_revision(directory, revision, archive, is_displaced=is_displaced)
    return archive


class OrphanedRevisions:
    """The corrections whose image no longer has the name that they were saved under.

    ``images`` has the current id of each directory's image, unless that is gone or has changed.
    """

    def __init__(self, directories: list[Path], images: Mapping[Path, ImageId]) -> None:
        self._revisions: dict[Path, Revision] = {}
        for directory in directories:
            with suppress(InputError):  # A damaged one is reported with its input.
                revision = read_revision(directory)
                if revision and revision.is_correction and revision.image_id:
                    is_attached = revision.image_id.has_same_content(images.get(directory))
                    if revision.is_displaced if _is_archive(directory) else not is_attached:
                        self._revisions[directory] = revision

    def restore(self, directory: Path, files: tuple[Path, ...], scene: int | None) -> None:
        """Move the latest correction of the image in ``files`` to ``directory``, if it has one."""
        matches = {
            origin: revision.saved_at
            for origin, revision in self._revisions.items()
            if (revision.scene or 0) == (scene or 0)
            and revision.image_id
            and revision.image_id.verify(files)
        }
        if directory in matches:  # Another input with the same content keeps its correction.
            matches = {o: time for o, time in matches.items() if o == directory or _is_archive(o)}
        if not matches:
            return
        origin = max(matches, key=matches.__getitem__)
        revision = self._revisions.pop(origin)
        if origin == directory:
            return
        with lock_revisions(directory), suppress(InputError):  # A damaged one is not overwritten.
            if current := read_revision(directory):
                archive = archive_revision(
                    directory, current, is_displaced=directory not in matches
                )
                if self._revisions.pop(directory, None) and directory not in matches:
                    self._revisions[archive] = read_revision(archive) or current
            _copy_revision(origin, revision, directory)
            if current and current.directory != revision.directory:
                shutil.rmtree(directory / current.directory)
            (origin / WORK_FILE).unlink()
            shutil.rmtree(origin / revision.directory)
            (origin / ".lock").unlink(missing_ok=True)
            with suppress(OSError):
                origin.rmdir()


def _is_archive(directory: Path) -> bool:
    return directory.name.startswith("earlier-work-")


def _copy_revision(
    origin: Path, revision: Revision, target: Path, *, is_displaced: bool = False
) -> None:
    shutil.copytree(origin / revision.directory, target / revision.directory, dirs_exist_ok=True)
    source = revision.source and Location.from_path(revision.source.resolve(origin), target)
    changes = {"source": source, "is_displaced": is_displaced}
    write_revision(target, revision.model_copy(update=changes))

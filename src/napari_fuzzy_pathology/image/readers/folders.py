"""Find the images in a folder."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from ...output_directories import WORK_FILE, is_output_directory
from .companions import INDEX_SUFFIXES, files_of, main_file
from .suffixes import IMAGE_SUFFIXES, is_zarr


def images_in(folder: Path) -> list[Path]:
    """Return each picture under a folder once, however many files it has."""
    files = {path: files_of(path) for path in image_files_in(folder)}
    return [path for path in files if files[path][0] not in files or main_file(path, files) == path]


def image_files_in(folder: Path) -> list[Path]:
    """Return the files without opening any: no hidden ones, no pieces of a slide, no results."""
    found, seen, waiting = [], set(), deque([folder])
    while waiting:
        current = waiting.popleft()
        if (real := current.resolve()) in seen:
            continue
        seen.add(real)
        if is_zarr(current):
            found.append(current)
            continue
        for entry in _entries(current):
            if not entry.is_dir():
                found.append(entry)
            elif not (entry.is_symlink() or entry.is_junction()):
                waiting.appendleft(entry)
            elif not folder.resolve().is_relative_to(entry.resolve()):
                waiting.append(entry)  # Last, so that a folder goes by its own name if it can.
    return sorted(found)


def _entries(folder: Path) -> Iterator[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    indices = tuple(entry.stem for entry in entries if entry.suffix.lower() in INDEX_SUFFIXES)
    for entry in entries:
        suffix = entry.suffix.lower()
        if entry.is_dir():
            if not (is_output_directory(entry) or (entry / WORK_FILE).is_file()):
                yield entry
        elif suffix in IMAGE_SUFFIXES and not (suffix == ".jpg" and entry.name.startswith(indices)):
            yield entry

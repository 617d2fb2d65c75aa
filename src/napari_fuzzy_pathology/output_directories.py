"""Recognize the directories that commands wrote, so that their files are not read as inputs."""

from pathlib import Path

from .errors import InputError
from .formats import Content, Format, NewerFormatError

RESULTS_FORMAT = Format("results", 4)
MANIFEST_FILE = "run.json"
WORK_FILE = "work.json"


def read_document(path: Path) -> Content | None:
    """Return the content of a run's JSON file, or None if it is missing, damaged or not ours."""
    try:
        with RESULTS_FORMAT.reading_json(path) as content:
            return content
    except NewerFormatError:
        raise
    except InputError:
        return None


def is_output_directory(directory: Path) -> bool:
    return read_document(directory / MANIFEST_FILE) is not None


def find_output_directory(path: Path) -> Path | None:
    """Return the output directory that contains ``path``, if there is one."""
    return next(filter(is_output_directory, path.parents), None)

"""Cache converted backbones on disk, so that later processes need no torch."""

import hashlib
import shutil
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from filelock import FileLock

from ...errors import InputError
from ...formats import Content, Format
from ...progress import Progress, silent
from ...storage import source_digest, writable_cache_folder
from .layout import WeightsSource

_FORMAT = Format("converted backbone", 3)
_METADATA_FILE, _MODEL_FILE = "metadata.json", "model.onnx"
_CHUNK_BYTES = 1 << 24


def load_conversion(
    source: WeightsSource, form: Literal["float32", "int8", "metadata"], progress: Progress = silent
) -> tuple[Path, Content]:
    """Return the model's file and its metadata, for this runtime and this package's code."""
    from llvmlite.binding import get_host_cpu_name

    # A cluster's machines share a home directory, and int8 is checked on each kind of CPU.
    variant = f"{form}-{get_host_cpu_name()}" if form == "int8" else form
    name = f"{hashlib.sha256(bytes(source.path)).hexdigest()[:12]}-{source.outputs}-{variant}"
    directory = writable_cache_folder() / "backbones" / name
    files = [source.path, *source.path.parent.glob("config.json")]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    # The exporter and the quantizer lie one directory up.
    key = f"{stamps} {version('onnxruntime')} {[*map(source_digest, Path(__file__).parents[:2])]}"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        with suppress(InputError), _FORMAT.reading_json(directory / _METADATA_FILE) as metadata:
            if (metadata["key"], metadata["checksum"]) == (key, _compute_checksum(directory)):
                return directory / _MODEL_FILE, metadata
        progress("Converting the backbone (once)", 0)
        from . import conversion

        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        metadata = conversion.convert_backbone(source, form, directory / _MODEL_FILE)
        metadata |= {"key": key, "checksum": _compute_checksum(directory)}
        _FORMAT.write_json(directory / _METADATA_FILE, metadata)
        return directory / _MODEL_FILE, metadata


def _compute_checksum(directory: Path) -> int:
    checksum = 0
    for path in sorted(set(directory.iterdir()) - {directory / _METADATA_FILE}):
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    return checksum

"""The JSON documents of a result store."""

from contextlib import suppress
from os.path import normpath, relpath
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveFloat

from ..defaults import Modality
from ..errors import InputError
from ..storage import fingerprint, stamp

COMMANDS = "segment", "heatmap"

type Value = str | bool | int | float | None
"""Of the summary."""
type Part = Literal["nuclei", "clusters", "heatmap", "strokes", "regions"]
"""What a save can change independently. Each is an attribute of `Results`."""

_PARTS_BY_COMMAND = {"segment": {"nuclei", "regions"}, "heatmap": {"heatmap"}}


class Document(BaseModel):
    """An immutable, validated part of a stored file."""

    model_config = ConfigDict(frozen=True)


class Location(Document):
    """A path relative to the results. The absolute one serves if they were moved without it."""

    relative: str = ""
    absolute: str
    mount_point: str = ""

    @classmethod
    def from_path(cls, path: Path, base: Path) -> Self:
        relative = Path(relpath(path, base)).as_posix() if path.anchor == base.anchor else ""
        mount_point = next(filter(Path.is_mount, path.resolve().parents), "")
        return cls(relative=relative, absolute=str(path), mount_point=str(mount_point))

    def resolve(self, base: Path) -> Path:
        """Return where the file should be now."""
        original, moved = Path(self.absolute), Path(normpath(base / self.relative))
        has_moved = moved.exists() or (moved.parent.is_dir() and not original.parent.is_dir())
        return moved if self.relative and has_moved else original


class ImageId(Document):
    """The content of an image's files. While ``size`` and ``times`` stay, they are not reread."""

    fingerprint: str
    """Empty for the large files of release 0.1.0, which knew only their size."""
    size: int | None = None
    times: str = ""

    @classmethod
    def from_files(cls, files: tuple[Path, ...]) -> Self:
        size, times = stamp(*files)
        return cls(fingerprint=fingerprint(*files), size=size, times=times)

    def has_same_content(self, other: ImageId | None) -> bool:
        if other is None:
            return False
        if self.fingerprint and other.fingerprint:
            return self.fingerprint == other.fingerprint
        return self.size == other.size or None in (self.size, other.size)

    def verify(self, files: tuple[Path, ...]) -> ImageId | None:
        """Return the current id of ``files`` if they have this content, or else None."""
        with suppress(OSError, InputError):
            if (current := stamp(*files)) == (self.size, self.times):
                return self
            if not self.fingerprint:
                return self if self.size == files[0].stat().st_size else None
            if self.size in (None, current.size):
                image_id = self.from_files(files)
                return image_id if self.has_same_content(image_id) else None
        return None


class Entry(Document):
    """Which file and scene an input is. ``source`` is relative to the output directory."""

    source: Location
    scene: int | None = None

    def get_image_name(self, name: str) -> str:
        """Return an input's name without its scene."""
        return name if self.scene is None else name.rpartition("/")[0] or name


class Failure(Entry):
    """Why an input has no current result."""

    error: str


class Record(Entry):
    """What one command's files for one input were derived from. It is written last."""

    image_id: ImageId
    settings: dict[str, Any]
    regions: Location | None = None
    """Where the regions are that ``settings`` names."""
    dependencies: str = ""
    """The fingerprint of any other file that went into the result."""
    revision: str = ""
    """The `Revision` whose corrections were applied."""
    corrected_parts: list[Part] = []
    overrides: dict[str, dict[str, Any]] = {}
    """By step, the settings that the correction put in place of the job's."""
    files: dict[str, int]
    """The size of each file, by its path within the input's directory."""
    summary: dict[str, Value]

    @property
    def effective_settings(self) -> dict[str, Any]:
        changes = (item for step in self.overrides.values() for item in step.items())
        return self.settings | dict(changes)

    @property
    def damaged_tiles(self) -> int:
        count = self.summary.get("damaged_tiles")
        return count if isinstance(count, int) else 0

    def get_file_directory(self, directory: Path) -> Path:
        """Return where the tables are. A migrated record lists those of a correction last."""
        return directory / Path(next(reversed(self.files), "")).parent

    def is_complete(self, directory: Path) -> bool:
        return has_files(directory, self.files)


class Run(Document):
    """One command's part of the manifest."""

    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    failed: dict[str, Failure] = {}
    outdated: list[str] = []
    """Inputs whose file has changed since their result was made."""
    missing: list[str] = []
    """Inputs whose whole directory or drive is absent."""


class ImageMetadata(Document):
    """What a viewer may have changed about an image since it was read."""

    axes: str
    channels: tuple[str, ...]
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    origin: tuple[int, int]
    z_step: FiniteFloat | None
    modality: Modality | None


class Revision(Document):
    """One save of a user's work. It is immutable, and ``work.json`` holds the current one."""

    directory: str = Field(pattern=r"^work-\w+$")
    saved_at: FiniteFloat = 0
    is_correction: bool
    """Whether it belongs to a run's input, and so follows its image from name to name."""
    is_displaced: bool = False
    """Whether it was archived because another image took its input's name."""
    name: str
    source: Location | None
    """Relative to the directory of ``work.json``."""
    scene: int | None
    image_id: ImageId | None
    image: ImageMetadata
    parts: list[Part]
    files: dict[str, int] = {}
    overrides: dict[str, str] = {}
    """For each step that the user set for this image, a digest of the run's settings then."""
    channel: str | None
    cluster_count: int | None
    classes: list[str] | None
    stroke_names: tuple[str, ...]
    regions: dict[str, list[list[tuple[FiniteFloat, FiniteFloat]]]]

    def is_complete(self, directory: Path) -> bool:
        return has_files(directory / self.directory, self.files)


def select_corrections(
    revision: Revision | None, image_id: ImageId, command: str
) -> tuple[str, list[Part]]:
    """Return the `Record.revision` and `Record.corrected_parts` that a result must have."""
    if revision is None or not image_id.has_same_content(revision.image_id):
        return "", []
    parts = [part for part in revision.parts if part in _PARTS_BY_COMMAND[command]]
    return revision.directory if parts else "", parts


def has_files(directory: Path, sizes: dict[str, int]) -> bool:
    paths = {directory / name: size for name, size in sizes.items()}
    return all(path.is_file() and path.stat().st_size == size for path, size in paths.items())


def measure_files(directory: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in sorted(directory.iterdir())}

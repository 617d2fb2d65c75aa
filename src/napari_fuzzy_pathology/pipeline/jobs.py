"""The interface of a job, and the task that derives one input's result with it."""

import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from ..errors import InputError
from ..image.image import Image
from ..nuclei.stains import with_channel
from ..output_directories import WORK_FILE
from ..progress import Progress, part_of
from ..storage import stamp
from .configs import ImageConfig
from .contents import Results, load_parts
from .inputs import Input
from .records import ImageId, Location, Record, Revision, Value, measure_files, select_corrections
from .revisions import lock_revisions, read_revision
from .store import PACKAGE, commit_result, create_staging_directory, read_record


class Context(NamedTuple):
    """What a job derives one input's result from, and where it writes."""

    name: str
    image: Image
    image_id: ImageId
    corrections: Results
    """The saved parts that replace what the job would compute."""
    revision: Revision | None
    directory: Path
    """Holds the input's last result."""
    staging: Path
    """Takes the new files."""


class Output(NamedTuple):
    """The `Record.summary` and `Record.overrides` of the files that a job wrote."""

    summary: dict[str, Value]
    overrides: dict[str, dict[str, Any]] = {}  # noqa: RUF012


class Job(ImageConfig):
    """What a command does with each input."""

    command: ClassVar[str]
    cache_files: ClassVar[tuple[str, ...]] = ()
    """Files that outlast a change of settings."""

    @property
    def needs_fit(self) -> bool:
        return False

    @property
    def regions_path(self) -> Path | None:
        return None

    def prepare(self, progress: Progress) -> Self:
        """Return the job with its files loaded. Raise now for an option that suits no input."""
        return self

    def describe_objects(self) -> dict[str, Any]:
        """Return JSON values that identify the options that are arrays, models or paths."""
        return {}

    def get_settings(self) -> dict[str, Any]:
        """Return all that shapes the results, as stored. The device changes only the time."""
        settings = {"release": version(PACKAGE), **dict(self), **self.describe_objects()}
        text = json.dumps({name: value for name, value in settings.items() if name != "device"})
        return json.loads(text, parse_float=lambda n: int(v) if (v := float(n)).is_integer() else v)

    def fingerprint_dependencies(self, name: str) -> str:
        """Return text that changes with any other file that an input's result depends on."""
        return ""

    def sample(self, plane: Image, fraction: float) -> Any:
        """Return what `fit` needs of one input, which fills this ``fraction`` of the sample."""
        raise NotImplementedError

    def fit(self, samples: Sequence[Any], directory: Path, progress: Progress) -> None:
        """Fit on all inputs together, and save the fit in ``directory``."""
        raise NotImplementedError

    def with_fit(self, directory: Path) -> Self:
        """Return the job that applies what `fit` saved."""
        raise NotImplementedError

    def run(self, context: Context, progress: Progress) -> Output:
        """Write one input's files to ``context.staging``."""
        raise NotImplementedError


@dataclass(frozen=True)
class InputTask:
    """Derives one input's result, in whichever process it is sent to."""

    job: Job
    settings: dict[str, Any]
    input: Input
    root: Path

    @property
    def directory(self) -> Path:
        return self.root / self.input.name

    def is_satisfied_by(self, record: Record) -> bool:
        """Tell whether ``record`` is of this job, and of the current input and corrections."""
        with suppress(InputError, OSError):  # The task itself reports this.
            revision = read_revision(self.directory)
            return (
                record.settings == self.settings
                and (record.image_id.size, record.image_id.times) == stamp(*self.input.file.files)
                and record.dependencies == self.job.fingerprint_dependencies(self.input.name)
                and record.revision
                == select_corrections(revision, record.image_id, self.job.command)[0]
                and record.is_complete(self.directory)
            )
        return False

    def __call__(self, progress: Progress) -> Record:
        job, (name, file, scene) = self.job, self.input
        old = read_record(self.directory, job.command)
        if old and self.is_satisfied_by(old):  # A worker died before it could return this.
            return old
        dependencies, image_id = job.fingerprint_dependencies(name), ImageId.from_files(file.files)
        image = apply_settings(self.input.open(job.modality), self.settings)
        with create_staging_directory(self.root, name) as staging:
            context = create_context(name, image, image_id, job.command, staging, progress)
            summary, overrides = job.run(context, progress)
            if not image_id.verify(file.files):
                raise InputError(
                    "It changed while it was being read: run again once it is complete."
                )
            revision, parts = select_corrections(context.revision, image_id, job.command)
            sizes = measure_files(staging)
            record = Record(
                source=Location.from_path(file.path, self.root),
                scene=scene,
                image_id=image_id,
                settings=self.settings,
                regions=Location.from_path(path, self.root) if (path := job.regions_path) else None,
                dependencies=dependencies,
                revision=revision,
                corrected_parts=parts,
                overrides=overrides,
                files={n: size for n, size in sizes.items() if n not in job.cache_files},
                summary=summary | {"damaged_tiles": len(image.damaged)},
            )
            commit_result(self.root, name, job.command, staging, record)
        return record


def create_context(
    name: str, image: Image, image_id: ImageId, command: str, staging: Path, progress: Progress
) -> Context:
    """Load the corrections that apply to ``command``. No save deletes them in the meantime."""
    directory, corrections = staging.parent, Results(image)
    with lock_revisions(directory) if (directory / WORK_FILE).is_file() else nullcontext():
        revision = read_revision(directory)
        parts = select_corrections(revision, image_id, command)[1]
        if revision and parts:
            corrections = load_parts(
                corrections, directory, revision, parts, part_of(progress, 0, 0)
            )
    return Context(name, image, image_id, corrections, revision, directory, staging)


def apply_settings(image: Image, settings: dict[str, Any]) -> Image:
    """Return an image with the channel axis and the pixel size that ``settings`` imply."""
    return with_channel(image, settings.get("channel"), settings.get("pixel_size"))[0]


def summarize_image(image: Image) -> dict[str, Value]:
    """Return the summary's columns that every command has."""
    height, width = image.shape
    pixel_size = image.pixel_size[1] if image.pixel_size else None
    return {"width_px": width, "height_px": height, "pixel_size_um": pixel_size}

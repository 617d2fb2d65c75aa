"""Open one input's results, or work that was saved on its own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from .. import defaults
from ..errors import InputError
from ..formats import blaming_damage, digest_of, parsed, require
from ..image.image import Image
from ..image.readers.companions import files_of
from ..image.readers.opening import blaming, read_image
from ..models.backbones.layout import BUILT_IN
from ..nuclei.model import load_nucleus_model
from ..output_directories import WORK_FILE, find_output_directory, is_output_directory
from ..progress import Progress, silent
from ..storage import PathLike
from ..tissue.head import as_head
from ..tissue.heatmaps import Heatmap
from .contents import (
    IMAGE_FILE,
    MODEL_FILE,
    Baseline,
    Clusters,
    Results,
    load_parts,
    read_array,
    read_excluded,
    read_heatmap,
    read_labels,
)
from .corrections import select_overridden_steps
from .inputs import ImageFile, make_absolute
from .jobs import apply_settings
from .records import COMMANDS, ImageId, Location, Record, Revision, select_corrections
from .revisions import read_revision
from .segment_job import read_recorded_nuclei
from .store import read_all_records, read_records

_MAX_SEARCH_DEPTH = 4


class Source(NamedTuple):
    """An image as its file states it."""

    path: Path
    scene: int | None
    image_id: ImageId
    image: Image


def open_results(
    folder: PathLike, *, image: PathLike | None = None, progress: Progress = silent
) -> Results:
    """Open what a run wrote for one input, or what `save_work` saved.

    Parameters
    ----------
    folder : path
        Such as ``results/a.png``. A run's output directory will do if it has only one input.
    image : path, optional
        The image's file, if it has moved.
    progress : callable

    Returns
    -------
    Results
        Its ``image`` is None if the file cannot be found, or no longer has the same content.
    """
    directory, *others = list_result_directories(make_absolute(Path(folder)))
    if others:
        raise InputError(
            f"{folder} holds {len(others) + 1} inputs: choose one, such as {directory}."
        )
    path = None if image is None else make_absolute(Path(image))
    with blaming_damage(directory, "a folder of results"):
        records, revision = read_records(directory), read_revision(directory)
        require(all(c in records for c in COMMANDS if (directory / f"{c}.json").exists()))
        if records:
            return _open_input(directory, records, revision, path, progress)
        if revision is None:
            raise InputError(f"The files that {directory / WORK_FILE} names have been deleted.")
        return _open_revision(directory, revision, path, progress)


def list_result_directories(directory: Path) -> list[Path]:
    """Return ``directory`` if it holds one image's results, or else those of a run's inputs."""
    if has_results(directory):
        return [directory]
    names = {name for command in COMMANDS for name in read_all_records(directory, command)}
    if not (names and is_output_directory(directory)):
        raise InputError(f"{directory} holds no results: choose a run's folder, or saved work.")
    return [directory / name for name in sorted(names)]


def has_results(directory: Path) -> bool:
    return (directory / WORK_FILE).is_file() or bool(read_records(directory))


def open_source(record: Record, directory: Path, path: Path | None = None) -> Source | None:
    """Open the image that ``record`` is of, at ``path`` or wherever it can be found."""
    base = find_output_directory(directory) or directory
    for candidate in [path] if path else _iter_candidates(record.source, base, directory):
        if candidate.exists() and (
            image_id := record.image_id.verify(files := files_of(candidate))
        ):
            scene = record.scene
            if scene is None:  # The first formats state a scene only by the directory's name.
                inputs = ImageFile(candidate, files).read_headers().list_inputs("")
                scene = next((i for i in inputs if i.name == f"/{directory.name}"), inputs[0]).scene
            image = read_image(candidate, scene=scene, modality=record.settings.get("modality"))
            image_id = image_id if image_id.fingerprint else ImageId.from_files(files)
            return Source(candidate, scene, image_id, image)
    return None


def _open_input(
    directory: Path,
    records: dict[str, Record],
    revision: Revision | None,
    path: Path | None,
    progress: Progress,
) -> Results:
    source = next(filter(None, (open_source(r, directory, path) for r in records.values())), None)
    if path and not source:
        raise InputError(f"{path} is missing, or is not the image that {directory} was made from.")
    image_id = source.image_id if source else next(iter(records.values())).image_id
    records = {c: r for c, r in records.items() if r.image_id.has_same_content(image_id)}
    if revision and revision.image_id and not image_id.has_same_content(revision.image_id):
        revision = None
    first, segmented = next(iter(records.values())), records.get("segment")
    results = Results(name=Path(first.source.absolute).stem, scene=first.scene, folder=directory)
    if source:
        name = source.path.stem.removesuffix(".ome") + f" {directory.name}" * (
            source.scene is not None
        )
        image = apply_settings(source.image, first.effective_settings)
        results = replace(results, image=image, name=name, source=source.path, scene=source.scene)
    saved_parts = {*revision.parts} if revision else set()
    # A save during a run reaches the input's own files only when that run ends.
    if segmented and (
        "nuclei" not in saved_parts
        or (
            segmented.revision == (select_corrections(revision, image_id, "segment")[0] or None)
            and segmented.is_complete(directory)
        )
    ):
        results = _load_derived_nuclei(results, directory, segmented, revision, progress)
        saved_parts.discard("nuclei")
    if segmented and "clusters" not in saved_parts:
        count = sum(column.startswith("cluster_") for column in segmented.summary)
        labels = read_labels(directory / "clusters.tif", results.image)[0]
        results = replace(results, clusters=Clusters(labels, count))
    if (mapped := records.get("heatmap")) and not (mapped.revision or "heatmap" in saved_parts):
        results = replace(results, heatmap=_load_heatmap(directory, mapped))
    if revision:
        results = load_parts(results, directory, revision, saved_parts, progress)
    if results.image and results.nuclei:
        results = replace(results, image=Image.of(results.image, results.nuclei.pixel_size))
    steps = select_overridden_steps(revision, segmented.settings if segmented else {})
    steps |= segmented.overrides.keys() if segmented else set()
    baseline = Baseline(results, image_id, revision, frozenset(steps), source and source.image)
    return replace(results, baseline=baseline)


def _load_derived_nuclei(
    results: Results, directory: Path, record: Record, revision: Revision | None, progress: Progress
) -> Results:
    nuclei = read_recorded_nuclei(record, directory, results.image, progress)
    if revision and "nuclei" in revision.parts and revision.is_complete(directory):
        files = directory / revision.directory
        model, membership = load_nucleus_model(files / MODEL_FILE), read_array(files, "membership")
        nuclei = replace(nuclei, model=model, membership=membership)
    return replace(results, nuclei=nuclei, excluded=read_excluded(directory))


def _load_heatmap(directory: Path, record: Record) -> Heatmap:
    groups = [f"group {n + 1}" for n in range(record.settings["n_clusters"] or 0)]
    identity: Any = record.settings["head"] or {"classes": groups, "sha256": ""}
    shipped = (as_head(name, backbone) for name in defaults.SHIPPED_HEADS for backbone in BUILT_IN)
    head = next((h for h in shipped if digest_of(h.content()) == identity["sha256"]), None)
    return read_heatmap(directory, parsed(identity["classes"], list[str]), head)


def _open_revision(
    directory: Path, revision: Revision, path: Path | None, progress: Progress
) -> Results:
    candidates = (
        _iter_candidates(revision.source, directory, directory) if revision.source else iter(())
    )
    image_id, metadata, image = revision.image_id, revision.image, None
    if not image_id:  # Another file of the same name could not be told apart.
        candidates = islice(candidates, 2)
    source = next(
        (
            candidate
            for candidate in ([path] if path else candidates)
            if candidate.exists() and (not image_id or image_id.verify(files_of(candidate)))
        ),
        None,
    )
    if (copy := directory / revision.directory / IMAGE_FILE).is_file():
        with blaming(copy):
            image = Image([tifffile.imread(copy)], axes=metadata.axes)
    elif source:
        image = read_image(source, scene=revision.scene)
    elif path:
        raise InputError(f"{path} is missing, or is not the image that {directory} was made from.")
    if image:
        image = replace(image, **metadata.model_dump(exclude={"pixel_size", "modality"}))
        image = Image.of(image, metadata.pixel_size, modality=metadata.modality)
    results = Results(
        image, name=revision.name, source=source, scene=revision.scene, folder=directory
    )
    results = load_parts(results, directory, revision, revision.parts, progress)
    steps = frozenset(revision.overrides)
    return replace(results, baseline=Baseline(results, image_id, revision, steps, None))


def _iter_candidates(location: Location, base: Path, directory: Path) -> Iterator[Path]:
    """Yield where a file was, and where it would be if it was moved along with ``directory``."""
    yield (path := location.resolve(base))
    yield Path(location.absolute)
    depths = range(min(len(path.parts) - path.is_absolute(), _MAX_SEARCH_DEPTH), 0, -1)
    for ancestor, depth in product(directory.parents[:_MAX_SEARCH_DEPTH], depths):
        yield ancestor.joinpath(*path.parts[-depth:])

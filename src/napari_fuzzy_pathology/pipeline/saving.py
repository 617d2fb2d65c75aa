"""Save a user's work on one image as a new revision."""

import logging
import shutil
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import tifffile

from ..errors import InputError
from ..formats import NewerFormatError
from ..image.image import Image
from ..image.readers.companions import files_of
from ..output_directories import WORK_FILE, find_output_directory
from ..progress import Progress, part_of, silent
from ..results.label_tiffs import write_tiff
from ..storage import PathLike
from .contents import (
    ARRAYS_FILE,
    ARRAYS_FORMAT,
    EMBEDDINGS_FILE,
    HEAD_FILE,
    IMAGE_FILE,
    MODEL_FILE,
    Baseline,
    Results,
    export_nuclei,
    load_parts,
    write_nuclei,
)
from .corrections import compute_step_digest, find_edited_steps
from .heatmap_job import export_heatmap
from .inputs import make_absolute
from .opening import open_source
from .records import (
    COMMANDS,
    ImageId,
    ImageMetadata,
    Location,
    Part,
    Record,
    Revision,
    measure_files,
)
from .revisions import archive_revision, lock_revisions, read_revision, write_revision
from .store import read_all_records, read_record, read_records
from .updating import apply_pending_saves, request_update

_PARTS: tuple[Part, ...] = get_args(Part.__value__)

_logger = logging.getLogger(__name__)


def save_work(
    folder: PathLike, results: Results, *, keep_earlier: bool = False, progress: Progress = silent
) -> Results:
    """Save an image's nuclei, classes, maps, strokes and regions, for `open_results`.

    A save deletes only the save that ``results`` were opened from. Any other moves to a directory
    ``earlier-work-…``.

    Parameters
    ----------
    folder : path
        In the directory of a run's input, what was changed becomes a correction, from which this
        and later runs derive the input's figures. Elsewhere, all is saved, with a field's pixels.
    results : Results
    keep_earlier : bool
        Archive the save that ``results`` were opened from too.
    progress : callable

    Returns
    -------
    Results
        To make further changes to.
    """
    if results.image is None:
        raise InputError("results.image is None: work is saved with the image that it was done on.")
    directory, image_id = make_absolute(Path(folder)), _get_image_id(results)
    source_image = results.baseline.source_image if results.baseline else None
    # A baseline describes one directory. In any other, every part counts as changed.
    baseline = results.baseline if results.folder == directory else None
    parent = baseline.revision if baseline else None
    was_input = baseline and (parent is None or parent.is_correction)
    root = find_output_directory(directory) if was_input or read_records(directory) else None
    fields: dict[str, Any] = {"is_correction": bool(root), "overrides": {}}
    if root:
        image_id = image_id or _match_pixels(results.image, directory)
        directory, fields["is_displaced"] = _find_input(root, directory, image_id, results.scene)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_revisions(directory):
        head, saved, archive = _read_head(directory), results, None
        is_same_image = head and image_id and image_id.has_same_content(head.image_id)
        if root:
            base = head if head and is_same_image and head.is_complete(directory) else None
            saved, fields["overrides"] = _merge_changes(
                results, baseline, directory, base, progress
            )
        revision = _write_files(directory, saved, image_id, fields, part_of(progress, 0, 0.4))
        is_conflict = head and not (parent and parent.directory == head.directory)
        if head and (keep_earlier or is_conflict or head.overrides.keys() - revision.overrides):
            archive = archive_revision(directory, head, is_displaced=not is_same_image)
        write_revision(directory, revision)
        if head:
            shutil.rmtree(directory / head.directory, ignore_errors=True)
    if root:
        request_update(root)
        images = {directory: source_image} if source_image else {}
        apply_pending_saves(root, report=None, images=images, progress=part_of(progress, 0.4, 1))
    results = replace(results, folder=directory, baseline=None)
    steps = (
        revision.overrides
        if saved.nuclei is results.nuclei
        else baseline and baseline.overridden_steps
    )
    conflict = archive if baseline and is_conflict and is_same_image is not False else None
    updated = Baseline(results, image_id, revision, frozenset(steps or ()), source_image, conflict)
    return replace(results, baseline=updated)


def _get_image_id(results: Results) -> ImageId | None:
    """Return the id of the image that the work was done on, whatever its file holds now."""
    if (baseline := results.baseline) and baseline.image_id:
        return baseline.image_id
    if results.source and results.source.exists():
        return ImageId.from_files(files_of(results.source))
    return None


def _match_pixels(image: Image, directory: Path) -> ImageId:
    for record in read_records(directory).values():
        source = open_source(record, directory)
        if (
            source
            and image.in_memory
            and np.array_equal(source.image.levels[0][...], image.levels[0][...])
        ):
            return source.image_id
    raise InputError(f"results.image is not the image of {directory}: choose another folder.")


def _find_input(
    root: Path, directory: Path, image_id: ImageId, scene: int | None
) -> tuple[Path, bool]:
    """Return the directory for an image's correction, and whether that is only an archive.

    Since the image was opened, a run may have renamed its input or put another image in its place.
    """

    def is_match(record: Record) -> bool:
        return image_id.has_same_content(record.image_id) and record.scene in (None, scene or 0)

    if any(map(is_match, (records := read_records(directory)).values())):
        return directory, False
    for command in COMMANDS:
        for name, record in read_all_records(root, command).items():
            if is_match(record):
                return root / name, False
    if not records:
        return directory, directory.name.startswith("earlier-work-")
    archive = directory / f"earlier-{_create_revision_name()}"
    _logger.warning(
        "%s has another image now, so the work was saved in %s.", directory, archive.name
    )
    return archive, True


def _read_head(directory: Path) -> Revision | None:
    """Return the current revision. An unreadable one is renamed, and its files stay."""
    try:
        return read_revision(directory)
    except NewerFormatError:
        raise
    except InputError:
        (directory / WORK_FILE).rename(directory / f"damaged-{_create_revision_name()}.json")
        return None


def _merge_changes(
    results: Results,
    baseline: Baseline | None,
    directory: Path,
    head: Revision | None,
    progress: Progress,
) -> tuple[Results, dict[str, str]]:
    """Return the parts that differ from ``baseline`` over those of ``head``, and the overrides."""
    original = baseline.results if baseline else Results()
    changed = {part for part in _PARTS if _is_changed(part, results, original)}
    if head is None and baseline and baseline.revision:  # Its files are damaged or gone.
        changed |= {*baseline.revision.parts}
    merged = Results(results.image, name=results.name, source=results.source, scene=results.scene)
    if head:
        merged = load_parts(
            merged, directory, head, {*head.parts} - changed, part_of(progress, 0, 0)
        )
    values: dict[str, Any] = {part: getattr(results, part) for part in changed}
    if "strokes" in changed:
        values["stroke_names"] = results.stroke_names
    if "nuclei" not in changed or not results.nuclei:
        return replace(merged, **values), head.overrides if head else {}
    is_same_detection = not original.nuclei or results.nuclei.model == original.nuclei.model
    values["excluded"] = results.excluded if is_same_detection else []
    steps = find_edited_steps(results.nuclei, original.nuclei)
    steps |= baseline.overridden_steps if baseline else set()
    settings = record.settings if (record := read_record(directory, "segment")) else {}
    return replace(merged, **values), {s: compute_step_digest(settings, s) for s in sorted(steps)}


def _is_changed(part: Part, results: Results, original: Results) -> bool:
    new, old = getattr(results, part), getattr(original, part)
    if part == "strokes":
        return results.stroke_names != original.stroke_names or not np.array_equal(new, old)
    if part == "regions":
        return _list_corners(new, 6) != _list_corners(old, 6)
    return new is not None and new is not old  # Closing a layer drops no correction.


def _list_corners(regions: dict[str, Any], decimals: int = 12) -> dict[str, list[Any]]:
    return {
        str(name): [np.round(np.asarray(polygon, float), decimals).tolist() for polygon in polygons]
        for name, polygons in regions.items()
    }


def _create_revision_name() -> str:
    return f"work-{uuid.uuid4().hex[:8]}"


def _write_files(
    directory: Path,
    results: Results,
    image_id: ImageId | None,
    fields: dict[str, Any],
    progress: Progress,
) -> Revision:
    """Write a revision's files, or none of them, and return the revision with ``fields``."""
    image, nuclei, clusters, heatmap = (
        results.image,
        results.nuclei,
        results.clusters,
        results.heatmap,
    )
    assert image
    (files := directory / _create_revision_name()).mkdir()
    try:
        if not fields["is_correction"] and (image.is_small or not results.source):
            tifffile.imwrite(
                files / IMAGE_FILE, np.asarray(image.levels[0][...]), compression="zlib"
            )
        if nuclei:
            write_nuclei(files, nuclei, results.excluded, part_of(progress, 0, 0.7))
            nuclei.model.save(files / MODEL_FILE)
        if nuclei and not fields["is_correction"]:
            export_nuclei(files, nuclei, image, results.regions or None)
        if clusters:
            path, report = files / "clusters.tif", part_of(progress, 0.7, 1)
            write_tiff(path, clusters.labels, image.stack, image.pixel_size, progress=report)
        if heatmap:
            heatmap.tiles.save(files / EMBEDDINGS_FILE)
            export_heatmap(files, heatmap, image)
            if heatmap.head.weight.size:
                heatmap.head.save(files / HEAD_FILE)
        arrays = {"strokes": results.strokes, "membership": nuclei and nuclei.membership}
        ARRAYS_FORMAT.write_arrays(files / ARRAYS_FILE, arrays)
        metadata = {name: getattr(image, name) for name in ImageMetadata.model_fields}
        metadata["pixel_size"] = (nuclei and nuclei.pixel_size) or image.pixel_size
        return Revision(
            directory=files.name,
            saved_at=time.time(),
            name=results.name,
            source=Location.from_path(make_absolute(results.source), directory)
            if results.source
            else None,
            scene=results.scene,
            image_id=image_id,
            image=ImageMetadata(**metadata),
            parts=[part for part in _PARTS if _is_changed(part, results, Results())],
            files=measure_files(files),
            channel=nuclei.channel if nuclei else None,
            cluster_count=clusters.count if clusters else None,
            classes=heatmap.classes if heatmap else None,
            stroke_names=results.stroke_names,
            regions=_list_corners(results.regions),
            **fields,
        )
    except BaseException:
        shutil.rmtree(files)
        raise

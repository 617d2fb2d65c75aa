"""Bring the results, the summary and the report of a store up to date with its corrections.

A save never waits for a run. It leaves a marker, and whoever releases the lock last applies it.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, describe
from ..formats import blaming_damage
from ..image.image import Image
from ..progress import Progress, silent
from .heatmap_job import write_corrected_heatmap
from .jobs import apply_settings, create_context
from .opening import open_source
from .records import Location, Part, Record, measure_files, select_corrections
from .report import is_report_current, remove_report, render_report
from .revisions import read_revision
from .segment_job import SegmentJob
from .store import ResultStore, StoreLockedError, commit_result, create_staging_directory
from .summary import Summary

_PENDING_FILE = ".pending"
# Beyond these, a save would take longer for the cohort's report than for its image.
_MAX_INPUTS_FOR_REPORT, _MAX_NUCLEI_FOR_REPORT = 25, 50_000

_logger = logging.getLogger(__name__)


def request_update(root: Path) -> None:
    (root / _PENDING_FILE).touch()


def apply_pending_saves(
    root: Path,
    *,
    report: bool | None,
    images: Mapping[Path, Image] = {},
    progress: Progress = silent,
) -> None:
    """Call `update_store` while a save is pending. If the store is locked, its holder will."""
    with suppress(StoreLockedError):
        while (root / _PENDING_FILE).exists():
            with ResultStore.lock(root, wait=False) as store:
                update_store(store, report=report, images=images, progress=progress)


def update_store(
    store: ResultStore,
    *,
    report: bool | None,
    images: Mapping[Path, Image] = {},
    progress: Progress = silent,
) -> Summary:
    """Derive anew the results whose correction has changed, and write the summary.

    A report and pooled tables that disagree with it are rewritten if ``report`` is True, or is None
    and the cohort is small. Otherwise they are removed.
    ``images`` has, by input directory, an open image to use if its file is unreachable.
    """
    (store.root / _PENDING_FILE).unlink(missing_ok=True)
    try:
        for command, run in store.runs.items():
            for name in sorted(store.records[command].keys() - run.failed.keys() - {*run.outdated}):
                try:
                    _refresh_result(store, command, name, images, progress)
                except InputError as error:  # The summary lists the input as outdated or failed.
                    _logger.warning("%s: its correction was not applied. %s", name, describe(error))
    finally:
        (summary := Summary.from_store(store)).write()
        if not (is_current := is_report_current(summary)):
            remove_report(store.root)
    if summary.rows and not is_current and (_is_small(store) if report is None else report):
        render_report(summary, progress)
    return summary


def _is_small(store: ResultStore) -> bool:
    counts = (record.summary.get("nuclei") for record in store.records.get("segment", {}).values())
    nucleus_count = sum(count for count in counts if isinstance(count, int))
    input_count = max(map(len, store.records.values()))
    return input_count <= _MAX_INPUTS_FOR_REPORT and nucleus_count <= _MAX_NUCLEI_FOR_REPORT


def _refresh_result(
    store: ResultStore, command: str, name: str, images: Mapping[Path, Image], progress: Progress
) -> None:
    directory, record = store.root / name, store.records[command][name]
    revision, parts = select_corrections(read_revision(directory), record.image_id, command)
    # What a correction replaced is in the archive, so only a run can undo that.
    is_undone = {*record.corrected_parts} - {*parts, "regions"}
    if (
        revision == record.revision
        or is_undone
        or not _has_reusable_files(record, directory, parts)
    ):
        return
    source = open_source(record, directory)
    if not (image := source.image if source else images.get(directory)):
        raise InputError("Its image cannot be found, or has changed.")
    with (
        create_staging_directory(store.root, name) as staging,
        blaming_damage(directory, "a folder of results"),
    ):
        image = apply_settings(image, record.settings)
        context = create_context(name, image, record.image_id, command, staging, progress)
        revision, parts = select_corrections(context.revision, record.image_id, command)
        changes: dict[str, Any] = {"revision": revision, "corrected_parts": parts}
        if command == "segment":
            job = SegmentJob.from_record(record, store.root, directory)
            summary, overrides = job.refresh(context, record, progress)
            files = {"clusters.tif": record.files["clusters.tif"]}
            changes["dependencies"] = job.fingerprint_dependencies(name)
        else:
            (summary, overrides), files = write_corrected_heatmap(context), {}
        damaged_tiles = max(record.damaged_tiles, len(image.damaged))
        changes |= {"summary": summary | {"damaged_tiles": damaged_tiles}, "overrides": overrides}
        changes["files"] = files | measure_files(staging)
        if source:
            changes["source"] = Location.from_path(source.path, store.root)
        record = Record(**dict(record) | changes)
        commit_result(store.root, name, command, staging, record)
    store.records[command][name] = record


def _has_reusable_files(record: Record, directory: Path, parts: list[Part]) -> bool:
    """Regions alone are measured on the run's own nuclei, which must be as it wrote them."""
    return bool({*parts} - {"regions"}) or record.is_complete(directory)

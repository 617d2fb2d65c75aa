"""Convert the documents of releases 0.1.0 and 0.2.0 when they are read. No file is changed."""

import re
from os.path import relpath
from pathlib import Path, PurePath

from .. import defaults
from ..formats import Content
from .records import Record, Revision, measure_files, select_corrections

LEGACY_SHEET_FILE = "sample-groups.json"

_STEP_COLUMNS = {
    "segment": r"nucle|tissue_area|percent_|h_score|hotspot_|marker_",
    "heatmap": r"^share_",
}


def migrate_run(content: Content) -> Content:
    failed = dict(content.get("failed", {}))
    return content | {"failed": {name: _migrate_entry(entry) for name, entry in failed.items()}}


def migrate_sample_sheet(content: Content) -> Content:
    if "groups" not in content:
        return content
    rows = ({"image": image, "group": group} for image, group in content["groups"].items())
    return {"rows": dict(enumerate(rows, start=2))}


def is_legacy_record(content: Content) -> bool:
    return "fingerprint" in content


def migrate_record(content: Content) -> Content:
    size, separator, _ = content["fingerprint"].partition(" bytes at ")
    image_id = {name: content[name] for name in ("fingerprint", "size", "times") if name in content}
    migrated = _migrate_entry(content) | {
        "image_id": {"fingerprint": "", "size": int(size)} if separator else image_id,
        "dependencies": content.get("companions", ""),
    }
    regions = content["settings"].get("regions")
    if regions and regions not in defaults.SHIPPED_HEADS:
        location = {"absolute": regions}
        if content.get("nearby") and PurePath(regions).anchor == PurePath(content["source"]).anchor:
            # Only the image had a relative path, so the regions' goes by way of it.
            location["relative"] = f"{content['nearby']}/{relpath(regions, content['source'])}"
        settings = content["settings"] | {"regions": PurePath(regions).name}
        migrated |= {"regions": location, "settings": settings}
    return migrated


def migrate_revision(content: Content) -> Content:
    if "folder" not in content:
        return content
    absolute, relative = [*content["source"], "", ""][:2]
    values = {
        "nuclei": "segment" in content["summary"],
        "clusters": content["clusters"],
        "heatmap": content["classes"],
        "strokes": content["stroke_names"],
        "regions": content["regions"],
    }
    return content | {
        "directory": content["folder"],
        "is_correction": bool(content["fingerprint"]),
        "source": {"absolute": absolute, "relative": relative} if absolute else None,
        "image_id": {"fingerprint": content["fingerprint"]} if content["fingerprint"] else None,
        "parts": [part for part, value in values.items() if value],
        "cluster_count": content["clusters"],
        # These digests match no settings, so each holds only where a run sets nothing itself.
        "overrides": dict.fromkeys(("marker", "classes"), ""),
    }


def merge_legacy_revision(
    record: Record, command: str, directory: Path, revision: Revision, content: Content
) -> Record:
    """Point a record at the figures and files that release 0.2.0 kept with a correction.

    A correction that was measured at another pixel size is not merged, so its row is outdated.
    """
    name, parts = select_corrections(revision, record.image_id, command)
    figures, pixel_size = content.get("summary", {}).get(command), revision.image.pixel_size
    if not (name and figures) or (pixel_size and pixel_size[1]) != record.summary["pixel_size_um"]:
        return record
    sizes = measure_files(directory / name)
    if command == "segment" and "nuclei.csv" not in sizes:
        return record
    overrides = {}
    if (threshold := figures.get("marker_threshold")) != record.summary.get("marker_threshold"):
        overrides["marker"] = {"thresholds": threshold}
    retained = {n: v for n, v in record.summary.items() if not re.search(_STEP_COLUMNS[command], n)}
    changes = {
        "revision": name,
        "corrected_parts": parts,
        "overrides": overrides,
        "files": record.files | {f"{name}/{file}": size for file, size in sizes.items()},
        "summary": retained | figures,
    }
    return Record.model_validate(dict(record) | changes)


def _migrate_entry(content: Content) -> Content:
    if not isinstance(content["source"], str):
        return content
    source = {
        "absolute": content["source"],
        "relative": content.get("nearby", ""),
        "mount_point": content.get("drive", ""),
    }
    return content | {"source": source}

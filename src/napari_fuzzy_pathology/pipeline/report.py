"""One page that shows a whole cohort."""

import base64
import io
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import PIL.Image

from ..errors import printable
from ..image.readers.opening import blaming
from ..palette import RESEARCH_ONLY
from ..progress import Progress
from ..results.tables import wrap_table_errors
from ..storage import atomically, in_no_other_program, short_digest
from .sample_sheets import GROUP
from .summary import PARQUET_FILE, POOLED_FILES, Summary, pool_nuclei, pool_regions

REPORT_FILE = "report.html"

_FIGURES = "report-figures"
_FIGURE_NAMES = "groups", "scores", "nucleus-area_um2", "nucleus-area_px2"
_OVERLAY_FILES = {"segment": "overlay.jpg", "heatmap": "heatmap.png"}
_NO_GROUP = "no group"
_DIGEST_OFFSET = 200  # The page has its digest within this many bytes.
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_THUMBNAIL_SIZE, _MAX_FULL_SIZE_THUMBNAILS = 640, 60
# The directories of an absolute path, whose names may contain spaces.
_DIRECTORIES = re.compile(
    r"""(?<![^\s'"(])(?:[A-Za-z]:)?[\\/](?:(?:(?!: | [\\/])[^\\/\n])*[\\/])+"""
)

_MIN_GROUP_SIZE = 5
_MAX_Z_SCORE = 3.5  # Iglewicz and Hoaglin's limit on a robust z-score.
_MIN_SPREAD = 0.07  # Of the median. Near-identical images must not make outliers of each other.
_MIN_NUCLEI, _MIN_MEMBERSHIP, _MAX_PERCENT = 20, 0.55, 25
_OUTLIER_MEASURES = {"median_nucleus_area_": "nucleus size", "nuclei_per_": "density"}


def is_report_current(summary: Summary) -> bool:
    """Tell whether the report and the pooled tables agree with ``summary``."""
    root = summary.store.root
    is_pooled = "segment" not in summary.store.runs or (root / PARQUET_FILE).is_file()
    if not (is_pooled and (root / REPORT_FILE).is_file()):
        return False
    with (root / REPORT_FILE).open("rb") as file:
        return _compute_digest(summary).encode() in file.read(_DIGEST_OFFSET)


def remove_report(root: Path) -> None:
    for name in (REPORT_FILE, *POOLED_FILES, *(f"{_FIGURES}/{n}.svg" for n in _FIGURE_NAMES)):
        with in_no_other_program(root / name):
            (root / name).unlink(missing_ok=True)


def render_report(summary: Summary, progress: Progress) -> None:
    """Write the pooled tables, the figures and the page."""
    import jinja2

    from ..results.cohort_figures import plot_cohort, select_measures

    root, table = summary.store.root, _sort_by_group(summary)
    table["error"] = table["error"].map(_remove_directories)
    progress("Writing the report", 0)
    directories = {command: summary.list_directories(command) for command in _OVERLAY_FILES}
    if "segment" in summary.store.runs:
        pool_nuclei(root, directories["segment"], int(_get_column(table, "nuclei").sum()))
    regions = pool_regions(root, directories["segment"], "regions.csv")
    pool_regions(root, directories["segment"], "region-classes.csv")
    progress("Writing the report", 0.5)
    plots = [*plot_cohort(table, _compute_area_quantiles(directories["segment"]))]
    for plot in plots:
        with atomically(root / _FIGURES / f"{plot.name}.svg") as temporary_path:
            temporary_path.write_bytes(plot.svg)

    size = _THUMBNAIL_SIZE // (1 + (len(table) > _MAX_FULL_SIZE_THUMBNAILS))
    images = [
        row | {"flags": flags, "thumbnails": _encode_thumbnails(row["input"], directories, size)}
        for row, flags in zip(table.to_dict("records"), flag_images(table), strict=True)
    ]
    measures, (lines, unmatched, conflicts) = select_measures(table), summary.matching
    measured = table[[bool(summary.rows[name].records) for name in table["input"]]]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    templates.filters["format_value"] = _format_value
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template(REPORT_FILE).render(
        title=root.name,
        digest=_compute_digest(summary),
        images=images,
        corrected_count=int(_get_column(table, "corrected").sum()),
        measures=measures,
        by_group=_summarize_groups(measured, [*measures])
        if lines and GROUP in summary.sheet.columns
        else [],
        sheet_problems=[*map(_remove_directories, unmatched + conflicts)],
        regions=regions,
        plots=plots,
        runs={command: _describe_methods(summary, command) for command in summary.store.runs},
        notice=RESEARCH_ONLY,
    )
    with atomically(root / REPORT_FILE) as temporary_path:
        temporary_path.write_text(printable(page), "utf-8")


def flag_images(table: pd.DataFrame) -> list[list[str]]:
    """Return for each row what is unreliable about it, or sets it apart from its ``group``."""
    checks = [
        (_get_column(table, "nuclei") < _MIN_NUCLEI, f"Fewer than {_MIN_NUCLEI} nuclei."),
        (_get_column(table, "mean_membership") < _MIN_MEMBERSHIP, "Many outlines are doubtful."),
        (_get_column(table, "percent_uncertain") > _MAX_PERCENT, "Many classes are uncertain."),
        (
            _get_column(table, "percent_unknown") > _MAX_PERCENT,
            "Many nuclei are unlike the classifier's.",
        ),
        (
            _get_column(table, "share_unlike_the_training_data") > _MAX_PERCENT / 100,
            "Much tissue is unmapped.",
        ),
    ]
    for prefix, measure in _OUTLIER_MEASURES.items():
        for name in table.columns[table.columns.str.startswith(prefix)]:
            values = _get_column(table, name)
            median = (grouped := values.groupby(table[GROUP])).transform("median")
            spread = 1.4826 * (values - median).abs().groupby(table[GROUP]).transform("median")
            scores = (values - median) / spread.clip(lower=_MIN_SPREAD * median)
            scores = scores.where(grouped.transform("count") >= _MIN_GROUP_SIZE)
            checks.append((scores > _MAX_Z_SCORE, f"Unusually high {measure}."))
            checks.append((scores < -_MAX_Z_SCORE, f"Unusually low {measure}."))
    return [
        [error] * bool(error) + [text for is_flagged, text in checks if is_flagged.iloc[index]]
        for index, error in enumerate(table["error"])
    ]


def _get_column(table: pd.DataFrame, name: str) -> pd.Series:
    return table.reindex(columns=[name])[name].astype(float)


def _remove_directories(text: str) -> str:
    """Shorten paths, which can name a user or a patient, because the page is sent on."""
    return _DIRECTORIES.sub("", text)


def _compute_digest(summary: Summary) -> str:
    """Return text that changes with anything that the report is made from."""
    results = [
        (name, record.image_id.fingerprint, record.dependencies, record.revision, record.settings)
        for name, row in summary.rows.items()
        for record in row.records.values()
    ]
    problems = {name: row.problems for name, row in summary.rows.items()}
    versions = [run.versions for run in summary.store.runs.values()]
    return short_digest([results, problems, summary.sheet.rows, summary.matching, versions])


def _sort_by_group(summary: Summary) -> pd.DataFrame:
    """Return the summary's table with a ``group``, in the order of the sample sheet."""
    groups = {name: summary.get_sheet_row(name).get(GROUP) or _NO_GROUP for name in summary.rows}
    order = [*dict.fromkeys(filter(None, (row.get(GROUP) for row in summary.sheet.rows.values())))]
    order.append(_NO_GROUP)
    keys = [(order.index(groups[n]), summary.matching.lines.get(n, 0)) for n in summary.rows]
    table = summary.to_table().assign(**{GROUP: [*groups.values()]})
    return table.iloc[sorted(range(len(keys)), key=keys.__getitem__)].reset_index(drop=True)


def _compute_area_quantiles(directories: Mapping[str, Path]) -> dict[str, pd.DataFrame]:
    """Return the quantiles of each input's whole nuclei, by the column that their areas are in."""
    quantiles: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    columns = {"area_um2", "area_px2", "touches_edge"}
    for name, directory in directories.items():
        with wrap_table_errors(file := directory / "nuclei.csv"):
            table = pd.read_csv(file, usecols=columns.__contains__)
            areas = table[~table.pop("touches_edge").astype(bool)].iloc[:, 0]
            if len(areas):
                quantiles[str(areas.name)][name] = areas.quantile(_QUANTILES)
    return {column: pd.DataFrame(values).T for column, values in quantiles.items()}


def _encode_thumbnails(
    name: str, directories: Mapping[str, Mapping[str, Path]], size: int
) -> list[bytes]:
    paths = (d[name] / _OVERLAY_FILES[command] for command, d in directories.items() if name in d)
    thumbnails = []
    for path in filter(Path.is_file, paths):
        with blaming(path), PIL.Image.open(path) as image:
            image.thumbnail((size, size))
            image.save(buffer := io.BytesIO(), "JPEG", quality=80)
        thumbnails.append(buffer.getvalue())
    return thumbnails


def _summarize_groups(table: pd.DataFrame, columns: list[str]) -> list[dict[str, Any]]:
    """Return each group's median and quartiles, in the form that an image's row has."""
    rows = []
    for group, images in table.groupby(GROUP, sort=False):
        row: dict[Any, Any] = {GROUP: group, "images": len(images)}
        for suffix, quantile in (("", 0.5), ("_low", 0.25), ("_high", 0.75)):
            row |= images[columns].astype(float).quantile(quantile).add_suffix(suffix).to_dict()
        rows.append(row)
    return rows


def _format_value(row: dict[str, Any], column: str) -> str:
    def format_number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    if isinstance(value := row[column], str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    low, high = (row.get(f"{column}_{suffix}", pd.NA) for suffix in ("low", "high"))
    if pd.isna(low) or pd.isna(high):
        return format_number(value)
    return f"{format_number(value)} ({format_number(low)} to {format_number(high)})"


def _describe_methods(summary: Summary, command: str) -> dict[str, dict[str, str]]:
    """Return each set of settings that made any results, and the last run's versions."""
    inputs = defaultdict(list)
    for name, row in summary.rows.items():
        if command in row.records:
            inputs[json.dumps(row.records[command].effective_settings)].append(name)
    methods = {
        "Settings" + f" of {', '.join(names)}" * (len(inputs) > 1): {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in json.loads(settings).items()
            if value is not None
        }
        for settings, names in inputs.items()
    }
    return methods | {"Versions": summary.store.runs[command].versions}

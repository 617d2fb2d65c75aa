"""The cohort's tables: a row for each input, for each region and for each nucleus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from ..errors import InputError, describe, printable
from ..results.tables import read_table, unescape_text, wrap_table_errors, write_table
from ..storage import atomically, short_digest
from .records import Record, select_corrections
from .revisions import read_revision
from .sample_sheets import Matching, Sample, SampleSheet
from .store import ResultStore

SUMMARY_FILE = "summary.csv"
POOLED_FILES = PARQUET_FILE, _CSV_FILE, *_ = (
    "all-nuclei.parquet",
    "all-nuclei.csv",
    "all-regions.csv",
    "all-region-classes.csv",
)

_STATUSES = "failed", "outdated", "missing", "damaged", "done"  # The worst first.
_EXCEL_ENCODING = "utf-8-sig"  # Without the byte-order mark, Excel garbles accents.
_MAX_SPREADSHEET_ROWS = 2**20 - 1
_COLUMN_TYPES = {
    pyarrow.string(): ("image", "class", "region", "cell_type"),
    pyarrow.bool_(): ("touches_edge", "positive", "reviewed"),
    pyarrow.int64(): ("label", "plane", "z", "t", "grade"),
}


@dataclass
class Row:
    """The state of one input."""

    sample: Sample
    records: dict[str, Record] = field(default_factory=dict)
    """The current results by command. The summary, the pooled tables and the report hold these."""
    problems: list[tuple[str, str]] = field(default_factory=list)
    """Each a status and its cause."""

    @property
    def status(self) -> str:
        return min((status for status, _ in self.problems), key=_STATUSES.index, default="done")


@dataclass(frozen=True)
class Summary:
    """The state of a whole store."""

    store: ResultStore
    rows: dict[str, Row]
    sheet: SampleSheet
    matching: Matching

    @classmethod
    def from_store(cls, store: ResultStore) -> Summary:
        samples, sheet = list_samples(store), SampleSheet.load(store.root)
        rows = {name: Row(samples[name]) for name in sorted(samples)}
        for command, run in store.runs.items():
            label = f"{command}: " if len(store.runs) > 1 else ""
            for name, failure in run.failed.items():
                rows[name].problems.append(("failed", label + failure.error))
            outdated, missing = {*run.outdated}, {*run.missing}
            for name in store.records[command].keys() - run.failed.keys():
                row, record = rows[name], store.records[command][name]
                if name in outdated:
                    cause = f"The file has changed: run {command} on it again."
                    row.problems.append(("outdated", cause))
                else:
                    _add_record(row, command, record, store.root / name)
                if name in missing:
                    advice = "connect its drive or, to drop it, delete its results"
                    row.problems.append(("missing", f"Its folder is not there: {advice}."))
        return cls(store, rows, sheet, sheet.match(samples))

    def get_sheet_row(self, name: str) -> dict[str, str]:
        return self.sheet.rows.get(self.matching.lines.get(name, -1), {})

    def list_directories(self, command: str) -> dict[str, Path]:
        """Return where the files of each current result are."""
        return {
            name: row.records[command].get_file_directory(self.store.root / name)
            for name, row in self.rows.items()
            if command in row.records
        }

    def to_table(self) -> pd.DataFrame:
        """Return the status, the figures and the provenance of each input."""
        figures, provenance = list[dict[str, Any]](), []
        for name, row in self.rows.items():
            error = " ".join(dict.fromkeys(cause for _, cause in row.problems))
            figures.append(values := {"input": name, "status": row.status, "error": error})
            provenance.append({"source": str(row.sample.path)})
            for command, record in row.records.items():
                # Of the columns that both commands have, those that go with the nuclei count.
                new = record.summary | ({"corrected": True} if record.revision else {})
                values |= {n: value for n, value in new.items() if values.get(n) is None}  # type: ignore[misc]
                provenance[-1][f"{command}_settings"] = _abbreviate(record.effective_settings)
        table = (
            _create_table(figures)
            if figures
            else pd.DataFrame(columns=["input", "status", "error"])
        )
        # Where only some inputs have a pixel size, each area in pixels stands beside that in µm².
        measures = [column.replace("_px2", "_um2") for column in table.columns]
        order = np.argsort([measures.index(measure) for measure in measures], kind="stable")
        return table.iloc[:, order].join(_create_table(provenance))

    def write(self) -> None:
        """Write the table with the sample sheet's columns, renamed where they collide with ours."""
        table = self.to_table().convert_dtypes()
        for position, column in enumerate(self.sheet.columns, start=3):
            heading = column
            while heading in table:
                heading = f"sample_{heading}"
            table.insert(position, heading, [self.get_sheet_row(n).get(column) for n in self.rows])
        write_table(self.store.root / SUMMARY_FILE, table, encoding=_EXCEL_ENCODING)


def list_samples(store: ResultStore) -> dict[str, Sample]:
    return {
        name: Sample(entry.get_image_name(name), entry.source.resolve(store.root))
        for name, entry in store.iter_entries()
    }


def pool_nuclei(root: Path, directories: Mapping[str, Path], row_count: int) -> None:
    """Write one row per nucleus with its image, as Parquet, and as CSV if Excel can hold it."""
    files = {name: directory / "nuclei.csv" for name, directory in directories.items()}
    headings = (column for file in files.values() for column in read_table(file, rows=0).columns)
    known = {column: kind for kind, columns in _COLUMN_TYPES.items() for column in columns}
    types = {c: known.get(c, pyarrow.float64()) for c in dict.fromkeys(["image", *headings])}
    schema = pyarrow.schema([(unescape_text(column), kind) for column, kind in types.items()])
    options = pyarrow.csv.ConvertOptions(
        column_types=types, include_columns=[*types], include_missing_columns=True
    )

    def read_batches() -> Iterator[pd.DataFrame]:
        for name, file in files.items():
            with wrap_table_errors(file), file.open("rb") as stream:
                for batch in pyarrow.csv.open_csv(stream, convert_options=options):
                    table = batch.to_pandas().rename(columns=unescape_text)
                    texts = {
                        c: table[c].map(unescape_text) for c in ("class", "region") if c in table
                    }
                    yield table.assign(image=name, **texts)

    # Arrow is handed open files, because it takes no path that is not UTF-8.
    with (
        atomically(root / PARQUET_FILE) as temporary_path,
        temporary_path.open("wb") as output,
        pyarrow.parquet.ParquetWriter(output, schema) as writer,
    ):
        for table in read_batches():
            writer.write_table(pyarrow.Table.from_pandas(table, schema, preserve_index=False))
    if row_count > _MAX_SPREADSHEET_ROWS:
        return
    with (root / PARQUET_FILE).open("rb") as stream, pyarrow.parquet.ParquetFile(stream) as pooled:
        batches = (batch.to_pandas() for batch in pooled.iter_batches())
        tables = batches if row_count else schema.empty_table().to_pandas()
        write_table(root / _CSV_FILE, tables, encoding=_EXCEL_ENCODING)


def pool_regions(
    root: Path, directories: Mapping[str, Path], file_name: str
) -> pd.DataFrame | None:
    """Write and return the rows of each input's ``file_name`` with its image, if any has one."""
    tables = {
        name: read_table(file)
        for name, directory in directories.items()
        if (file := directory / file_name).is_file()
    }
    if not tables:
        return None
    pooled = pd.concat(tables, names=["image"]).reset_index(level=0)
    write_table(root / f"all-{file_name}", pooled, encoding=_EXCEL_ENCODING)
    return pooled


def _add_record(row: Row, command: str, record: Record, directory: Path) -> None:
    try:
        revision = read_revision(directory)
    except InputError as error:
        row.problems.append(("failed", describe(error)))
        return
    is_current = record.revision == select_corrections(revision, record.image_id, command)[0]
    if not (is_current and record.is_complete(directory)):
        changed = "results" if is_current else "corrections"
        row.problems.append(("outdated", f"Its {changed} have changed: run {command} on it again."))
        return
    row.records[command] = record
    if count := record.damaged_tiles:
        row.problems.append(("damaged", f"{count} tiles were read as glass."))
    if record.revision and revision and not revision.is_complete(directory):
        advice = "open the image and save it again"
        row.problems.append(("damaged", f"A file of {revision.directory} has changed: {advice}."))


def _create_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        [
            {printable(n): printable(v) if isinstance(v, str) else v for n, v in row.items()}
            for row in rows
        ]
    )


def _abbreviate(settings: dict[str, Any]) -> str:
    """Return the settings that are single values, and a digest that tells any two sets apart."""
    scalars = (f"{n}={v}" for n, v in settings.items() if isinstance(v, str | int | float))
    return f"{'; '.join(scalars)}; id={short_digest(settings)}"

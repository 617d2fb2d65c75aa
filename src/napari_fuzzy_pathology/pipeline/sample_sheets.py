"""Attach the rows of a sample sheet to inputs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple, Self

from pydantic import Field

from ..errors import InputError, printable
from ..image.readers.suffixes import IMAGE_SUFFIXES
from ..output_directories import RESULTS_FORMAT
from ..sheets import find_columns, normalize_spelling, parse_sheet, unify_spellings
from ..storage import PathLike
from .migrations import LEGACY_SHEET_FILE, migrate_sample_sheet
from .records import Document

GROUP = "group"

_SHEET_FILE = "sample-sheet.json"
_IMAGE_NOUNS = "image", "input", "file", "path", "slide", "sample", ""
_HEADINGS = {
    "image": [
        n + end for n in _IMAGE_NOUNS for end in ("", "name", "file", "path", "id") if n + end
    ],
    GROUP: ("group", "condition", "treatment", "diagnosis", "label", "class"),
}
_SUFFIX = re.compile(rf"(\.ome)?({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)
# How closely a row names an input. Only the closest inputs of a row count.
_EXACT, _NAME, _STEM, _TRAILING_PATH, _FOREIGN_PATH = range(5)


class Sample(NamedTuple):
    """An input's name without its scene, and its image's path."""

    image_name: str
    path: Path


class Matching(NamedTuple):
    """The line that describes each input, and a sentence on each line that describes none."""

    lines: dict[str, int]
    unmatched: list[str]
    conflicts: list[str]


class SampleSheet(Document):
    """Rows of text by line number. One column names images, and ``group`` is optional."""

    rows: dict[int, dict[str, str]] = Field(default_factory=dict)

    @classmethod
    def from_csv(cls, path: PathLike) -> Self:
        header, rows = parse_sheet(Path(path), _HEADINGS, ["image"])
        if not rows:
            raise InputError(f"{path} has no rows below its header.")
        width = max(map(len, (header, *rows.values())))
        columns: dict[str, list[str]] = {}
        for index, heading in enumerate([*header, *[""] * (width - len(header))]):
            values = ["".join(row[index : index + 1]) for row in rows.values()]
            if heading or any(values):
                is_unique = heading and heading not in columns
                columns[heading if is_unique else f"{heading or 'column'}_{index + 1}"] = values
        if indices := find_columns([*columns], _HEADINGS).get(GROUP):
            heading = [*columns][indices[0]]
            groups = columns.pop(heading) if heading.casefold() == GROUP else columns[heading]
            columns[GROUP] = unify_spellings(groups)
        table = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        return cls(rows=dict(zip(rows, table, strict=True)))

    @classmethod
    def load(cls, root: Path) -> Self:
        """Return the last sheet that a run was given, or an empty one."""
        for path in (root / _SHEET_FILE, root / LEGACY_SHEET_FILE):
            if path.is_file():
                with RESULTS_FORMAT.reading_json(path) as content:
                    return cls.model_validate(migrate_sample_sheet(content))
        return cls()

    def save(self, root: Path) -> None:
        RESULTS_FORMAT.write_json(root / _SHEET_FILE, self.model_dump())

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(column for row in self.rows.values() for column in row)]

    def match(self, samples: Mapping[str, Sample]) -> Matching:
        """Match by whichever of the columns that could name images names the largest number."""
        index: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name, sample in samples.items() if self.rows else ():
            for rank, key in _list_keys(name, sample):
                index[key][rank].add(name)
        columns = self.columns
        candidates = [columns[n] for n in find_columns(columns, _HEADINGS).get("image", [])]
        matchings = (self._match_column(column, index, samples) for column in candidates)
        return min(matchings, key=lambda m: len(m.unmatched), default=Matching({}, [], []))

    def _match_column(
        self,
        column: str,
        index: Mapping[str, Mapping[int, set[str]]],
        samples: Mapping[str, Sample],
    ) -> Matching:
        claims, unmatched, conflicts = defaultdict(list), {}, []
        for line, row in self.rows.items():
            rank, names = _find_inputs(value := row.get(column, ""), index)
            images = sorted({samples[name].image_name for name in names})
            if len(images) > 1:
                conflicts.append(
                    f"Line {line} of the sample sheet, '{value}', matches {' and '.join(images)}: "
                    "add the folder or the suffix."
                )
                continue
            unmatched[line] = f"Line {line} of the sample sheet, '{value}', matches no input."
            for name in sorted(names):  # A scene's row goes before that of its whole file.
                claims[name].append(((len(names) > 1, rank == _FOREIGN_PATH), line))
        lines = {}
        for name, found in claims.items():
            first, *others = (line for priority, line in found if priority == min(found)[0])
            rivals = [
                n
                for n in others
                if self.rows[n] != self.rows[first] | {column: self.rows[n][column]}
            ]
            if rivals:
                conflicts.append(
                    f"Lines {first} and {rivals[0]} of the sample sheet give different values "
                    f"for {name}: keep one."
                )
            else:
                lines[name] = first
            for line in (first, *others):
                unmatched.pop(line, None)
        return Matching(lines, [*unmatched.values()], conflicts)


def remove_image_suffix(name: str) -> str:
    """Remove a whole suffix, such as ``.ome.tiff``."""
    return _SUFFIX.sub("", name)


def _list_keys(name: str, sample: Sample) -> Iterator[tuple[int, str]]:
    """Yield each way to name an input, with its rank."""
    scene, parts = name.removeprefix(sample.image_name), sample.path.parts
    paths = [(_NAME, _STEM, sample.image_name)] + [
        (_TRAILING_PATH, _TRAILING_PATH, printable("/".join(parts[start:])))
        for start in range(len(parts))
    ]
    yield _EXACT, name
    for rank, stem_rank, path in paths:
        key = _normalize_path(path)
        for ending in {"", normalize_spelling(scene)}:
            yield rank, key + ending
            yield stem_rank, remove_image_suffix(key) + ending
            yield stem_rank, key.removesuffix(PurePosixPath(key).suffix) + ending


def _find_inputs(value: str, index: Mapping[str, Mapping[int, set[str]]]) -> tuple[int, set[str]]:
    if names := index.get(value, {}).get(_EXACT):
        return _EXACT, names
    if ranks := index.get(key := _normalize_path(value)):
        rank = min(ranks.keys() - {_EXACT})
        return rank, ranks[rank]
    # A path from another machine must end in an input's whole name.
    parts = key.split("/") if PureWindowsPath(value).root else []
    for start in range(1, len(parts)):
        ranks = index.get("/".join(parts[start:]), {})
        if names := ranks.get(_NAME) or ranks.get(_STEM):
            return _FOREIGN_PATH, names
    return _FOREIGN_PATH, set()


def _normalize_path(path: str) -> str:
    parts = re.split(r"[\\/]", normalize_spelling(path))
    return "/".join(part for part in parts if part not in ("", ".", ".."))

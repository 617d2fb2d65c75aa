"""Keep the user's names for regions and classes from colliding with each other and with columns."""

from collections import Counter
from collections.abc import Iterable, Sequence


def make_unique(names: Sequence[str]) -> list[str]:
    """Append 2, 3 and so on to repeated names, skipping every name that is already in ``names``."""
    used_names, last_numbers, unique_names = set(names), Counter[str](), []
    for name in names:
        candidate = name
        last_numbers[name] += 1
        if last_numbers[name] > 1:
            while (candidate := f"{name} {last_numbers[name]}") in used_names:
                last_numbers[name] += 1
            used_names.add(candidate)
        unique_names.append(candidate)
    return unique_names


def make_column_stems(
    names: Sequence[str], suffixes: Sequence[str], reserved_columns: Iterable[str] = ()
) -> dict[str, str]:
    """Map each class name to a stem that gives an unused column name with each of ``suffixes``.

    The stem is the name, with "_class" appended if it would collide.
    """
    used_columns, stems = set(reserved_columns), {}
    for name in sorted(names, key=len):
        stem = name
        while any(stem + suffix in used_columns for suffix in suffixes):
            stem += "_class"
        used_columns.update(stem + suffix for suffix in suffixes)
        stems[name] = stem
    return {name: stems[name] for name in names}

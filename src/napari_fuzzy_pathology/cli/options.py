"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..defaults import Preset
from ..errors import InputError
from ..pipeline.configs import HeatmapConfig, SegmentConfig

_FIELDS = HeatmapConfig.model_fields | SegmentConfig.model_fields
_HELP = {name: field.description for name, field in _FIELDS.items()}

Inputs = Annotated[list[Path], Argument(help="Images, slides, or folders of them.")]
Labelled = Annotated[
    Path,
    Argument(
        help="A folder per class, a CSV file of path, label and patient, or the BreakHis tree."
    ),
]
Out = Annotated[Path, Option("--out", "-o", help="The folder for the results.")]
UsePreset = Annotated[Preset, Option(help=_HELP["preset"])]
PixelSize = Annotated[float | None, Option(help=_HELP["pixel_size"])]
Channel = Annotated[str | None, Option(help=_HELP["channel"])]
Seed = Annotated[int, Option(min=0, help=_HELP["rng"])]

Samples = Annotated[
    Path | None, Option(help="A CSV file with an image column. The report compares a group column.")
]
Report = Annotated[bool, Option(help="End by writing report.html and the pooled tables.")]

_SPREAD, _BACKBONE = "Several machines or processes", "Backbone"
Workers = Annotated[int, Option(min=1, help="Processes on this machine.", rich_help_panel=_SPREAD)]
Scheduler = Annotated[
    str | None, Option(help="The address of a Dask scheduler.", rich_help_panel=_SPREAD)
]
Device = Annotated[str, Option(help=_HELP["device"])]
Exact = Annotated[
    bool, Option("--exact", help="Compute in float32, more slowly.", rich_help_panel=_BACKBONE)
]
Backbone = Annotated[str | None, Option(help=_HELP["backbone"], rich_help_panel=_BACKBONE)]
Weights = Annotated[
    Path | None,
    Option(
        help="A local copy of the backbone, for machines with no network.",
        rich_help_panel=_BACKBONE,
    ),
]


def resolve_output_file(out: Path, usual_name: str, overwrite: bool) -> Path:
    """Return the file that ``--out`` means, which may exist only with ``--overwrite``."""
    out = out / usual_name if out.is_dir() else out
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists: choose another name, or add --overwrite.")
    return out

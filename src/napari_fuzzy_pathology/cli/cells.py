"""The commands that go with markers and cohorts: stain vectors, and the report."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_fuzzy_pathology as fp

from . import options
from .terminal import show_progress


def estimate_stains(
    image: Annotated[Path, Argument(help="A typical bright-field image or slide.")],
    out: Annotated[Path, Option("--out", "-o", help="The file to write.")] = Path("stains.json"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Estimate the colours of an image's stains and glass, for segment --stains."""
    with show_progress():
        out = options.resolve_output_file(out, "stains.json", overwrite)
        stains = fp.estimate_stains(fp.read_image(image))
        stains.save(out)
    typer.echo(f"Saved {out}: {' and '.join(stains.names)}.")


def report(
    results: Annotated[Path, Argument(help="The folder that segment or heatmap wrote.")],
    samples: options.Samples = None,
) -> None:
    """Write a folder's report and pooled tables again, for instance with a sample sheet."""
    with show_progress() as progress:
        page = fp.write_report(results, samples, progress=progress)
    typer.echo(f"Wrote {page}.")

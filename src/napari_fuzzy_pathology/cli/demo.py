"""The demo command."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from .terminal import show_progress


def demo(
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Write a picture here instead of opening napari."),
    ] = None,
) -> None:
    """Run everything on the bundled samples, and show the result."""
    from ..studies.demonstration import demonstrate

    with show_progress() as progress:
        results = demonstrate(progress)
        if out or not _can_open_a_window():
            out = out or Path("fuzzy-pathology-demo.png")
            out = out if out.suffix else out / "fuzzy-pathology-demo.png"
            results.write_picture(out)
    for sentence in results.sentences():
        typer.echo(sentence)
    if out:
        typer.echo(f"Wrote {out}.")
        return

    import napari

    from ..viewer.demo import show_demonstration

    show_demonstration(napari.Viewer(title="Fuzzy Pathology demo"), results)
    napari.run()


def _can_open_a_window() -> bool:
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        return False
    try:
        import qtpy  # noqa: F401
    except ImportError:
        typer.echo('Qt is not installed. Install the "gui" extra to see the demo in napari.')
        return False
    return True

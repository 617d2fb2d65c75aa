"""Progress bars and messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from ..errors import InputError, describe, printable
from ..progress import Progress, explained

if TYPE_CHECKING:
    import pandas as pd

    from ..pipeline.run import Report


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show a bar with the time left. Bad input ends the command with one sentence and code 1."""
    from rich import progress as bars
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()

    class Step(bars.ProgressColumn):
        def render(self, task: bars.Task) -> Text:
            return Text(printable(explained(task.description)))

    try:
        with bars.Progress(
            *columns, Step(), console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("Starting", total=1)
            yield lambda step, share: bar.update(task, description=step, completed=share)
    except (InputError, OSError, MemoryError) as error:
        typer.secho(describe(error), fg="red", err=True)
        raise typer.Exit(1) from error


def print_report_and_exit(report: Report) -> None:
    """Say what became of a cohort. If anything failed or was damaged, so does the command."""
    *remarks, totals = report.sentences()
    for remark in remarks:
        typer.secho(remark, fg="yellow", err=True)
    typer.echo(totals)
    raise typer.Exit(int(bool(report.failed or report.damaged)))


def print_table(table: pd.DataFrame) -> None:
    typer.echo(table.to_string(index=False, float_format="{:.4g}".format))

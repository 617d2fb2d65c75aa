"""The entry point. Heavy libraries load only once a command runs, so that help is instant."""

import atexit
import gc

import typer

from .cells import estimate_stains, report
from .cohorts import heatmap, segment
from .demo import demo
from .nuclei import fine_tune_nuclei, train_nuclei
from .studies import compare, evaluate, train

app = typer.Typer(
    help="Find nuclei and map tissue with fuzzy clustering. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo, segment, heatmap, report, estimate_stains, fine_tune_nuclei),
    *(train, evaluate, compare, train_nuclei),
):
    app.command()(command)


def main() -> None:
    """Run the command line."""
    # Sweeping numba's and pandas's many lasting objects for cycles took a third of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="fuzzy-pathology")

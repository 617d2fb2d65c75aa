"""The commands that analyse files and directories. Their options come from the steps' configs."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import napari_fuzzy_pathology as fp

from ..pipeline.configs import Config, Flag, HeatmapConfig, SegmentConfig
from . import options
from .terminal import print_report_and_exit, show_progress

if TYPE_CHECKING:
    from ..pipeline.jobs import Job


def add_config_options[Command: Callable[..., None]](
    config: type[Config],
) -> Callable[[Command], Command]:
    """Replace a command's ``**settings`` by an option for each field of ``config``'s steps."""

    def add_options(command: Command) -> Command:
        *parameters, _ = (signature := inspect.signature(command)).parameters.values()
        steps: Any = reversed(config.__bases__)
        for step in steps:
            for name, field in step.model_fields.items():
                flag = next((item for item in field.metadata if isinstance(item, Flag)), Flag())
                # A field of any type takes an object in Python, and its name or its file here.
                annotation = str | None if field.annotation is Any else field.annotation
                panel = step.model_config["title"]
                option = Option(*flag.names, help=field.description, rich_help_panel=panel)
                parameters.append(
                    inspect.Parameter(
                        name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=field.default,
                        annotation=Annotated[flag.annotation or annotation, option],
                    )
                )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return add_options


@add_config_options(SegmentConfig)
def segment(
    inputs: options.Inputs,
    out: options.Out,
    fit: Annotated[
        Path | None, Option(help="A saved or fine-tuned nucleus model.", rich_help_panel="Nuclei")
    ] = None,
    samples: options.Samples = None,
    report: options.Report = True,
    workers: options.Workers = 1,
    scheduler: options.Scheduler = None,
    **settings: Any,
) -> None:
    """Cluster pixels by colour, and find, measure, score and classify nuclei."""

    def create_job() -> Job:
        if fit and settings["model"]:
            raise fp.InputError("Give either --fit or --model: a saved model names its network.")
        if fit:
            settings["model"] = fp.load_nucleus_model(fit)
        return fp.SegmentJob(**settings)

    _run_job(
        create_job,
        inputs,
        out,
        samples=samples,
        report=report,
        workers=workers,
        scheduler=scheduler,
    )


@add_config_options(HeatmapConfig)
def heatmap(
    inputs: options.Inputs,
    out: options.Out,
    exact: options.Exact = False,
    weights: options.Weights = None,
    samples: options.Samples = None,
    report: options.Report = True,
    workers: options.Workers = 1,
    scheduler: options.Scheduler = None,
    **settings: Any,
) -> None:
    """Map the memberships of tissue tiles. For research, not for diagnosis."""

    def create_job() -> Job:
        settings["backbone"] = fp.Backbone(
            settings["backbone"], exact=exact, weights=weights and weights.absolute()
        )
        return fp.HeatmapJob(**settings)

    _run_job(
        create_job,
        inputs,
        out,
        samples=samples,
        report=report,
        workers=workers,
        scheduler=scheduler,
    )


def _run_job(
    create_job: Callable[[], Job], inputs: list[Path], out: Path, **arguments: Any
) -> None:
    """Create the job in here, so that an invalid option gets one sentence too."""
    with show_progress() as progress:
        outcomes = fp.run_cohort(create_job(), inputs, out, progress=progress, **arguments)
    print_report_and_exit(outcomes)

"""The commands that train the network which finds nuclei."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_fuzzy_pathology as fp

from .. import defaults
from . import options
from .terminal import show_progress


def fine_tune_nuclei(
    images: Annotated[Path, Argument(help="A folder of images.")],
    labels: Annotated[
        Path, Argument(help="A folder of label images with the same names, one number per nucleus.")
    ],
    out: Annotated[Path, Option("--out", "-o", help="The model's file.")] = Path(
        "nucleus-fit.json"
    ),
    channel: options.Channel = None,
    fit: Annotated[Path | None, Option(help="An earlier model to go on from.")] = None,
    steps: Annotated[int | None, Option(min=1, help="How many batches to learn from.")] = None,
    seed: options.Seed = defaults.SEED,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Adapt the nucleus network to a few corrected images, for segment --fit."""
    from ..training.datasets import AnnotationDirectory, list_images, read_labels

    with show_progress() as progress:
        out = options.resolve_output_file(out, "nucleus-fit.json", overwrite)
        paths, label_directory = list_images(images), AnnotationDirectory(labels)
        model = fp.fine_tune_nuclei(
            [fp.read_image(path) for path in paths],
            [read_labels(label_directory.find_path(path)) for path in paths],
            channel=channel,
            model=fp.load_nucleus_model(fit) if fit else None,
            steps=steps,
            device=device,
            rng=seed,
            progress=progress,
        )
        model.save(out)
    typer.echo(f"Saved {out}, from {len(paths)} images. Apply it with segment --fit.")


def train_nuclei(
    recipe: Annotated[Path, Argument(help="A TOML file that names the datasets and any stages.")],
    data: Annotated[list[Path], Argument(help="The folders that hold the datasets.")],
    out: options.Out,
    steps: Annotated[int | None, Option(min=1, help="Batches to learn from.")] = None,
    rate: Annotated[float | None, Option(min=0, help="The peak learning rate.")] = None,
    start: Annotated[Path | None, Option(help="A network to start from.")] = None,
    seed: Annotated[int | None, Option(min=0, help="The same seed gives the same result.")] = None,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Train nucleus networks. The same command resumes a run. Options override the first stage."""
    from ..training.config import read_config
    from ..training.nucleus_training import train_nucleus_networks

    with show_progress() as progress:
        config = read_config(
            recipe, steps=steps, rate=rate, start=start and str(start.absolute()), seed=seed
        )
        paths = train_nucleus_networks(
            config, recipe.parent, data, out, device=device, progress=progress
        )
    for path in paths:
        typer.echo(f"Saved {path}.")

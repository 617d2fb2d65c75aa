"""The commands that train heads and repeat the papers' studies."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import napari_fuzzy_pathology as fp

from .. import defaults
from . import options
from .terminal import print_table, show_progress

_NO_PATIENTS = (
    "No patients are given, so the score is per image and may be inflated: "
    "one patient's images can fall on both sides of the split."
)


def train(
    data: options.Labelled,
    out: Annotated[Path, Option("--out", "-o", help="The head's file.")] = Path("head.safetensors"),
    adapt: Annotated[
        str | None, Option(help="Start from this head, such as breast. A few images are enough.")
    ] = None,
    preset: options.UsePreset = defaults.PRESET,
    dimensions: Annotated[
        int, Option(min=2, help="The size of the embedding.")
    ] = defaults.DIMENSIONS,
    tile_size: Annotated[int, Option(help="In image pixels.")] = defaults.TILE_SIZE,
    pixel_size: options.PixelSize = None,
    seed: options.Seed = defaults.SEED,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing head.")] = False,
    device: options.Device = defaults.DEVICE,
    backbone: options.Backbone = None,
    exact: options.Exact = False,
    weights: options.Weights = None,
) -> None:
    """Train a triplet head on labelled images, and score it on held-out patients."""
    with show_progress() as progress:
        out = options.resolve_output_file(out, "head.safetensors", overwrite)
        head = fp.train(
            data,
            adapt=adapt,
            preset=preset,
            dimensions=dimensions,
            tile_size=tile_size,
            pixel_size=pixel_size,
            rng=seed,
            backbone=fp.Backbone(backbone, device=device, exact=exact, weights=weights),
            progress=progress,
        )
        head.save(out)
    notes = head.notes
    typer.echo(f"Saved {out}: {', '.join(head.classes)}, from {notes['images']} images.")
    if notes["images_without_tissue"]:
        typer.echo(f"{notes['images_without_tissue']} images show no tissue and were left out.")
    if "held_out" not in notes:
        typer.echo("It has no score: that needs two or more patients in each class.")
        return
    for key, how in (("before", "Before adapting:"), ("held_out", "Cross-validated")):
        if scores := notes.get(key):
            auc, accuracy = scores["image_auc"], scores["image_accuracy"]
            typer.echo(f"{how} AUC {auc:.3f}, accuracy {accuracy:.1%}.")
    typer.echo(
        f"Its {notes['patients']} patients were kept apart." if notes["patients"] else _NO_PATIENTS
    )


def evaluate(
    data: options.Labelled,
    out: options.Out = Path("evaluation"),
    head: Annotated[
        str | None, Option(help="The head to score: a file or a name. By default, breast.")
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Cross-validate new heads of sizes 2 to 256 instead.")
    ] = False,
    preset: options.UsePreset = defaults.PRESET,
    pixel_size: options.PixelSize = None,
    seed: options.Seed = defaults.SEED,
    device: options.Device = defaults.DEVICE,
    backbone: options.Backbone = None,
    exact: options.Exact = False,
    weights: options.Weights = None,
) -> None:
    """Score a head, or repeat the embedding paper's study, with tables and plots."""
    with show_progress() as progress:
        evaluation = fp.evaluate(
            data,
            head=head,
            sweep=sweep,
            preset=preset,
            pixel_size=pixel_size,
            rng=seed,
            backbone=fp.Backbone(backbone, device=device, exact=exact, weights=weights),
            progress=progress,
        )
        evaluation.write(out)
    print_table(evaluation.metrics.rename(columns={"size": "dimensions"}))
    if evaluation.seen_in_training:
        typer.echo(
            f"The head was trained on {evaluation.seen_in_training} of these images, "
            "which inflates its score."
        )
    if not evaluation.has_patients:
        typer.echo(_NO_PATIENTS)
    typer.echo(f"Tables and plots are in {out}.")


def compare(
    inputs: options.Inputs,
    out: options.Out = Path("comparison"),
    masks: Annotated[
        Path | None, Option(help="A folder of nucleus masks, named as the images.")
    ] = None,
    preset: options.UsePreset = defaults.PRESET,
    clusters: Annotated[
        int, Option(min=2, help="How many colours to tell apart.")
    ] = defaults.N_CLUSTERS,
    seed: options.Seed = defaults.SEED,
) -> None:
    """Repeat the cytology paper's study, FCM against FCMGWO, on your images."""
    with show_progress() as progress:
        comparison = fp.compare(
            inputs,
            masks=masks,
            preset=preset,
            n_clusters=clusters,
            rng=seed,
            progress=progress,
        )
        comparison.write(out)
    print_table(comparison.tests)
    typer.echo(f"Tables and plots are in {out}.")
    for name, cause in comparison.failed.items():
        typer.secho(f"{name}: {cause}", fg="yellow", err=True)
    raise typer.Exit(int(bool(comparison.failed)))

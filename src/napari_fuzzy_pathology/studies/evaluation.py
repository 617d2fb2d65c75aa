"""The embedding paper's study, on any labelled images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from .. import defaults
from ..errors import InputError
from ..image.readers.opening import read_picture
from ..models.backbones.backbone import Backbone, BackboneLike
from ..models.backbones.layout import RESNET50, Features
from ..palette import class_colour
from ..pipeline.store import archive_files
from ..progress import Progress, in_turns, part_of, silent
from ..results.figures import create_figure, draw_image, draw_validity, escape_mathtext
from ..results.overlays import create_thumbnail
from ..results.tables import write_table
from ..storage import PathLike
from ..tissue.grid import TileScale
from ..tissue.groups import validity_by_count
from ..tissue.head import HeadLike, as_head
from ..tissue.projection import Projection, project
from ..tissue.training.image_features import FeatureStore
from ..tissue.training.metrics import is_uncertain, memberships_in, metrics
from ..tissue.training.study import Study

SIZES = (2, 3, 4, 8, 16, 32, 64, 128, 256)
_FUZZINESS = 2.0
_CONTACT_SHEET = 24
_FILES = (
    "metrics.csv",
    "scores.csv",
    "embeddings.png",
    "uncertain.csv",
    "uncertain.png",
    "validity.csv",
    "validity.png",
)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores and embeddings of the images, for each size of embedding that was tried."""

    scores: dict[int, pd.DataFrame]
    embeddings: dict[int, Features]
    has_patients: bool
    seen_in_training: int = 0

    @property
    def metrics(self) -> pd.DataFrame:
        return pd.DataFrame(
            [{"size": size, **metrics(table)} for size, table in self.scores.items()]
        )

    @property
    def uncertain(self) -> pd.DataFrame:
        """How many images of each subtype are uncertain, by size."""
        counts = [
            is_uncertain(table).groupby(table["subtype"]).sum() for table in self.scores.values()
        ]
        table = pd.DataFrame(counts, pd.Index(self.scores, name="size")).rename_axis(columns=None)
        return table.assign(total=table.sum(axis=1)).reset_index()

    def write(self, out: PathLike) -> None:
        """Write the paper's tables and plots into a folder. Earlier ones are set aside."""
        out = Path(out)
        archive_files(out, "", "evaluate", _FILES)
        write_table(out / "metrics.csv", self.metrics)
        write_table(out / "uncertain.csv", self.uncertain)
        write_table(out / "scores.csv", (t.assign(size=size) for size, t in self.scores.items()))
        self._write_validity(out)
        self._write_embeddings(out / "embeddings.png")
        self._write_contact_sheet(out / "uncertain.png")

    @property
    def _panels(self) -> tuple[int, int]:
        return -(-len(self.scores) // 3), min(len(self.scores), 3)

    def _write_validity(self, out: Path) -> None:
        rows = []
        with create_figure(out / "validity.png", *self._panels) as panels:
            for axes, (size, embedding) in zip(panels, self.embeddings.items(), strict=False):
                indices = validity_by_count(embedding, m=_FUZZINESS)
                rows += [{"size": size, "clusters": c, **each} for c, each in indices.items()]
                draw_validity(axes, indices)
                axes.set_title(f"size {size}")
        write_table(out / "validity.csv", pd.DataFrame(rows))

    def _write_embeddings(self, path: Path) -> None:
        method: Projection = "UMAP" if len(self.scores) > 1 else "PCA"
        with create_figure(path, *self._panels) as panels:
            for axes, (size, embedding) in zip(panels, self.embeddings.items(), strict=False):
                used: Projection = method if size > 3 else "PCA"
                points, labels = project(embedding, used), self.scores[size]["label"]
                for index, name in enumerate(np.unique(labels)):
                    colour = class_colour(index)
                    axes.scatter(
                        *points[labels == name].T, 8, colour, alpha=0.7, label=escape_mathtext(name)
                    )
                axes.set(
                    title=f"size {size}" + (f", by {used}" if size > 2 else ""),
                    xticks=[],
                    yticks=[],
                )
            panels[0].legend()

    def _write_contact_sheet(self, path: Path) -> None:
        """Show the images that are uncertain at the most sizes, and of those the least sure."""
        tables = list(self.scores.values())
        times = pd.concat([is_uncertain(table) for table in tables], axis=1).sum(axis=1)
        sureness = pd.concat([memberships_in(t).max(axis=1) for t in tables], axis=1).mean(axis=1)
        count = int(np.clip((times > 0).sum(), 1, _CONTACT_SHEET))
        with create_figure(path, -(-count // 6), min(count, 6), (2.4, 2)) as panels:
            for axes, row in zip(panels, np.lexsort([sureness, -times])[:count], strict=False):
                image = tables[0].iloc[row]
                often = f" at {times.iloc[row]} of {len(tables)} sizes" if len(tables) > 1 else ""
                verdict = f"uncertain{often}" if times.iloc[row] else "the least sure"
                title = f"{image['subtype']}: {verdict}"
                draw_image(axes, create_thumbnail(read_picture(image["path"])), title)


def evaluate(
    source: PathLike,
    *,
    head: HeadLike = None,
    sweep: bool = False,
    preset: defaults.Preset = defaults.PRESET,
    pixel_size: float | None = None,
    rng: int = defaults.SEED,
    backbone: BackboneLike = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score a head on labelled images, or sweep the size of the embedding.

    Parameters
    ----------
    source : path
        A folder per class, a CSV file of path, label and patient, or the BreakHis tree.
    head : Head, path or name, optional
        By default "breast".
    sweep : bool
        Instead, train heads of sizes 2 to 256 by ``preset``. Their scores are cross-validated by
        patient; their embeddings, as in the paper, come from heads trained on all the images.
    preset, pixel_size, rng, backbone, progress
        As for `train`.
    """
    if sweep and head is not None:
        raise InputError("A sweep trains heads of its own: leave out the head, or the sweep.")
    if not sweep:
        given = as_head(head or "breast")
        study = Study.for_head(source, given, pixel_size, backbone, progress)
        size, marks = len(given.bias), set(given.notes.get("trained_on", []))
        seen = sum(mark in marks for mark in study.fingerprints())
        return Evaluation(
            {size: study.score(given)}, {size: study.embed(given)}, study.has_patients, seen
        )

    network = Backbone.of(backbone, RESNET50.identity.name)
    store = FeatureStore(TileScale(defaults.TILE_SIZE), pixel_size, network)
    study = Study.of(source, store, part_of(progress, 0, 0.5))
    scores, embeddings = {}, {}
    for size, report in zip(SIZES, in_turns(part_of(progress, 0.5, 1), len(SIZES)), strict=True):
        scores[size] = study.cross_validate(preset, size, rng, report)
        embeddings[size] = study.embed(study.fit(np.arange(len(study.images)), preset, size, rng))
    return Evaluation(scores, embeddings, study.has_patients)

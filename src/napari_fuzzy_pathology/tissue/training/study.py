"""Train a head on a collection, and score it on patients that it has not seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from ... import defaults
from ...errors import InputError
from ...image.image import Image
from ...image.readers.opening import read_picture
from ...models.backbones.backbone import Backbone, BackboneLike
from ...models.backbones.layout import RESNET50, Features
from ...progress import Progress, in_turns, part_of, silent
from ...sheets import normalize_spelling
from ...storage import PathLike, fingerprint
from ..context import embedding_of
from ..embedding import settle_backbone
from ..fitting import fit_head
from ..grid import TileScale
from ..head import Head, HeadLike, as_head
from ..scaling import Rows
from .adaptation import adapted
from .collection import read_collection
from .image_features import VIEWS, FeatureStore
from .metrics import metrics

_FOLDS = 5
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Study:
    """Labelled images that hold tissue, with their features at hand."""

    images: pd.DataFrame
    store: FeatureStore
    left_out: int
    start: Head | None = None
    """If there is one, `fit` adapts it instead of training a new head."""

    @classmethod
    def of(cls, source: PathLike, store: FeatureStore, progress: Progress = silent) -> Study:
        listed = read_collection(source)
        size = Image.of(read_picture(listed["path"][0]), store.pixel_size).pixel_size
        if size and store.scale.micrometres is None:  # Bring the others to the first one's scale.
            store.scale = TileScale(store.scale.pixels, store.scale.pixels * size[1])
        has_tissue = []
        for done, path in enumerate(listed["path"]):
            progress("Embedding images", done / len(listed))
            # Only the backbone's first-time steps are worth showing within an image.
            report = part_of(progress, 0, 1 / len(listed)) if done == 0 else silent
            has_tissue.append(bool(store.tiles(path, progress=report).tissue.any()))
        if not any(has_tissue):
            raise InputError(f"No image in {source} shows any tissue.")
        return cls(listed[has_tissue].reset_index(drop=True), store, has_tissue.count(False))

    @classmethod
    def for_head(
        cls,
        source: PathLike,
        head: Head,
        pixel_size: float | None,
        backbone: BackboneLike,
        progress: Progress = silent,
    ) -> Study:
        """Embed images as a head needs them, and spell their labels as it does."""
        store = FeatureStore(head.tile_scale, pixel_size, settle_backbone(head, backbone)[0])
        study, known = (
            cls.of(source, store, progress),
            {normalize_spelling(n): n for n in head.classes},
        )
        study.images["label"] = [known.get(normalize_spelling(n), n) for n in study.images["label"]]
        if unknown := set(study.images["label"]) - set(head.classes):
            raise InputError(
                f"The head knows {', '.join(head.classes)}, but not {', '.join(sorted(unknown))}: "
                "name the classes as it does."
            )
        return replace(study, start=head)

    @property
    def has_patients(self) -> bool:
        return bool(self.images["patient"].iloc[0])

    @property
    def patients(self) -> pd.Series:
        """Who each image is from. Where that is unknown, each stands alone."""
        return self.images["patient" if self.has_patients else "path"]

    def fit(
        self,
        rows: np.ndarray,
        preset: defaults.Preset,
        dimensions: int,
        rng: int,
        progress: Progress = silent,
    ) -> Head:
        """Fit a head on some rows."""
        chosen = self.images.iloc[rows]
        embedded = [self.store.tiles(path) for path in chosen["path"]]
        if self.start:
            head = adapted(self.start, embedded, chosen["label"], self.patients.iloc[rows])
        else:
            used, features = self._balanced(chosen["label"], rng, progress)
            head = fit_head(
                features,
                self.images["label"][used],
                self.patients[used],
                self.tile_scale,
                backbone=embedded[0].backbone,
                preset=preset,
                dimensions=dimensions,
                rng=rng,
            )
        # One picture that is mistaken for another kind must not open the head to that kind.
        kinds = pd.Series([tiles.specimen for tiles in embedded]).value_counts(normalize=True)
        specimens = {*head.specimens, *kinds.index[kinds >= _LEAST_SHARE]}
        return replace(head, specimens=tuple(sorted(specimens)))

    def _balanced(
        self, labels: pd.Series, rng: int, progress: Progress
    ) -> tuple[list[int], list[Rows]]:
        """Return rows and their features, with smaller classes filled up by flips and rotations."""
        views, rows, features = balancing_views(labels, np.random.default_rng(rng)), [], []
        for done, (row, view) in enumerate(views):
            progress("Training", done / len(views))
            if len(found := self.store.tiles(self.images["path"][row], view).features):
                rows.append(row)
                features.append(found)
        return rows, [*features]

    @property
    def folds(self) -> int:
        """As many as there are patients in the smallest class, up to five."""
        return min(_FOLDS, int(self.patients.groupby(self.images["label"]).nunique().min()))

    @cached_property
    def tile_scale(self) -> TileScale:
        scales = [self.store.tiles(path).scale for path in self.images["path"]]
        known = [scale.micrometres for scale in scales if scale.micrometres]
        pixels = round(np.median([scale.pixels for scale in scales]))
        return TileScale(pixels, float(np.median(known)) if known else None)

    def score(self, head: Head, rows: np.ndarray | None = None) -> pd.DataFrame:
        """Return rows of the images with their tiles' mean memberships, and the share answered."""
        chosen = self.images if rows is None else self.images.iloc[rows]
        embedded = [self.store.tiles(path) for path in chosen["path"]]
        owners = np.repeat(chosen.index, [len(tiles.features) for tiles in embedded])
        embedding = np.concatenate([embedding_of(tiles, head) for tiles in embedded])
        columns = [f"membership_{name}" for name in head.classes]
        per_tile = pd.DataFrame(head.memberships(embedding), owners, columns)
        per_tile["answered"] = np.concatenate(
            [~head.unfamiliar(tiles.features) & head.knows(tiles.specimen) for tiles in embedded]
        )
        return chosen.assign(patient=self.patients).join(per_tile.groupby(level=0).mean())

    def embed(self, head: Head) -> Features:
        """Return each image's mean embedding."""
        paths = self.images["path"]
        return np.stack([embedding_of(self.store.tiles(path), head).mean(axis=0) for path in paths])

    def cross_validate(
        self,
        preset: defaults.Preset = defaults.PRESET,
        dimensions: int = defaults.DIMENSIONS,
        rng: int = defaults.SEED,
        progress: Progress = silent,
    ) -> pd.DataFrame:
        """Score every image by a head that was trained without its patient."""
        labels = self.images["label"]
        if self.folds < 2:
            raise InputError("Scoring needs two or more patients in each class, to hold one out.")
        splitter = StratifiedGroupKFold(self.folds, shuffle=True, random_state=rng)
        folds = list(splitter.split(labels, labels, self.patients))
        scores = []
        for (seen, unseen), report in zip(folds, in_turns(progress, len(folds)), strict=True):
            scores.append(self.score(self.fit(seen, preset, dimensions, rng, report), unseen))
        return pd.concat(scores).sort_index().fillna(0)

    def fingerprints(self) -> list[str]:
        """Return a short mark of each image's content, which gives nothing of it away."""
        return [fingerprint(Path(path))[-10:] for path in self.images["path"]]


def balancing_views(labels: pd.Series, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Return (row, view) pairs: every image once, and other views until the classes are level."""
    pairs = [(row, 0) for row in labels.index]
    largest = labels.value_counts().max()
    for rows in labels.groupby(labels).groups.values():
        order = rng.permutation(np.asarray(rows)).tolist()
        pairs += [(row, view) for view in range(1, VIEWS) for row in order][: largest - len(rows)]
    return pairs


def train(
    source: PathLike,
    *,
    adapt: HeadLike = None,
    preset: defaults.Preset = defaults.PRESET,
    dimensions: int = defaults.DIMENSIONS,
    tile_size: int = defaults.TILE_SIZE,
    pixel_size: float | None = None,
    rng: int = defaults.SEED,
    backbone: BackboneLike = None,
    progress: Progress = silent,
) -> Head:
    """Train a head on labelled images. Its ``notes`` hold its cross-validated scores.

    Parameters
    ----------
    source : path
        A folder per class, a CSV file of path, label and patient, or the BreakHis tree.
    adapt : Head, path or name, optional
        Start from this head, such as "breast". A few images of each of its classes are then enough,
        and its own size, tiles and backbone are kept.
    preset : "default" or "published"
    dimensions : int
        Of the embedding.
    tile_size : int
        In image pixels.
    pixel_size : float, optional
        Of the images, in micrometres; by default their own. With it, the head knows its scale.
    rng : int
        The same seed gives the same head.
    backbone : str, path or Backbone, optional
        As for `embed_tiles`, but by default "resnet50".
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.
    """
    if adapt is None:
        network = Backbone.of(backbone, RESNET50.identity.name)
        store = FeatureStore(TileScale(tile_size), pixel_size, network)
        study = Study.of(source, store, part_of(progress, 0, 0.6))
    else:
        start = as_head(adapt, Backbone.of(backbone, "").name)
        study = Study.for_head(source, start, pixel_size, backbone, part_of(progress, 0, 0.6))
        if missing := [name for name in start.classes if name not in set(study.images["label"])]:
            raise InputError(f"Adapting needs images of every class: add {', '.join(missing)}.")
    everything = np.arange(len(study.images))
    head = study.fit(everything, preset, dimensions, rng, part_of(progress, 0.6, 0.65))
    notes: dict[str, object] = {
        "seed": rng,
        "images": len(study.images),
        "images_without_tissue": study.left_out,
        "patients": study.patients.nunique() if study.has_patients else None,
        "trained_on": sorted(study.fingerprints()),
    }
    if study.start:
        notes["before"] = metrics(study.score(study.start))
    if study.folds >= 2:
        scores = study.cross_validate(preset, dimensions, rng, part_of(progress, 0.65, 1))
        notes["held_out"] = metrics(scores)
    return replace(head, notes=head.notes | notes)

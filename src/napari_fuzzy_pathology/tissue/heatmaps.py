"""Memberships of tiles, laid out as they lie on the tissue."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import defaults
from ..clustering.initialization import Seed
from ..errors import InputError
from ..models.backbones.layout import Features
from ..palette import MEMBERSHIP_STOPS, UNCERTAIN, UNCERTAIN_BAND, UNFAMILIAR, class_colour
from .context import embedding_of
from .groups import fit_groups
from .head import Head, HeadLike, as_head
from .specimen import DESCRIPTIONS
from .tiles import Tiles

UNLIKE_TRAINING = "unlike the training data"


@dataclass(frozen=True, eq=False)
class Heatmap:
    """How far each tile belongs to each of ``k`` classes.

    Attributes
    ----------
    membership : (k, rows, columns) array
        NaN where there is no tissue, or the head abstains. A stack's axes follow the first.
    unfamiliar : (rows, columns) bool array
        The tiles of tissue on which the head abstains.
    embedding : (n, d) array
        Of the tiles of tissue, row by row.
    tiles : Tiles
    head : Head
    """

    membership: NDArray[np.float32] = field(repr=False)
    unfamiliar: NDArray[np.bool_] = field(repr=False)
    embedding: Features = field(repr=False)
    tiles: Tiles
    head: Head

    @property
    def classes(self) -> list[str]:
        return list(self.head.classes)

    @property
    def uncertain(self) -> NDArray[np.bool_]:
        """The tiles where no class rises above the uncertain band of 0.45 to 0.55."""
        return np.asarray(self.membership.max(axis=0) <= UNCERTAIN_BAND[1])

    @property
    def verdicts(self) -> list[tuple[str, str]]:
        """The name and colour of all that a tile can be called: a class, or neither."""
        named = [(name, class_colour(index)) for index, name in enumerate(self.classes)]
        return [*named, ("uncertain", UNCERTAIN), (UNLIKE_TRAINING, UNFAMILIAR)]

    @property
    def labels(self) -> NDArray[np.int32]:
        """Each tile's place among the `verdicts`, counted from 1. Glass is 0."""
        k = len(self.classes)
        answers = self.membership[:, self.tiles.tissue]
        cases = [np.isnan(answers[0]), answers.max(axis=0) <= UNCERTAIN_BAND[1]]
        verdicts = np.select(cases, [k + 2, k + 1], answers.argmax(axis=0) + 1)
        return self.tiles.on_grid(verdicts.astype(np.int32), 0)

    @property
    def shares(self) -> list[float]:
        """The share of the tissue's tiles that has each of the `verdicts`."""
        counts = np.bincount(self.labels.ravel(), minlength=len(self.verdicts) + 1)[1:]
        return [float(share) for share in counts / max(int(counts.sum()), 1)]

    @property
    def remarks(self) -> list[str]:
        """What a reader of the map should know, in whole sentences."""
        tiles, remarks = self.tiles, []
        if self.unfamiliar.any() and not self.head.knows(tiles.specimen):
            looks = DESCRIPTIONS.get(tiles.specimen, tiles.specimen)
            remarks.append(f"The image looks like {looks}, which this head was not trained on.")
        elif size := tiles.estimated_pixel_size:
            remarks.append(f"The scale was judged from the nuclei: {size:.2f} µm a pixel.")
        return remarks

    def legend(self, shown: int | None) -> list[tuple[str, str]]:
        """Return the colours and their meanings, in a map of one class or, for None, of all."""
        shares = self.shares
        entries = [
            (colour, f"{name}: {share:.0%}")
            for (name, colour), share in zip(self.verdicts, shares, strict=True)
        ]
        if shown is not None:
            name, (low, high) = self.classes[shown], UNCERTAIN_BAND
            entries[:-1] = [
                (MEMBERSHIP_STOPS[-1][1], f"1: clearly {name}"),
                (MEMBERSHIP_STOPS[-2][1], f"above {high}: {name}, {shares[shown]:.0%} of tiles"),
                (UNCERTAIN, f"{low} to {high}: uncertain"),
                (MEMBERSHIP_STOPS[1][1], f"below {low}"),
                (MEMBERSHIP_STOPS[0][1], f"0: clearly not {name}"),
            ]
        return entries if shares[-1] else entries[:-1]

    def least_sure(self) -> NDArray[np.intp]:
        """Return the indices of the answered tiles in `labels`, the least sure first."""
        top = self.membership.max(axis=0)
        answered = np.isfinite(top)
        return np.argwhere(answered)[np.argsort(top[answered], kind="stable")]

    @property
    def table(self) -> pd.DataFrame:
        """One row per tile of tissue: where its middle is, its verdict and its memberships."""
        tiles = self.tiles
        names = np.array([name for name, _ in self.verdicts])
        columns = dict(zip(("row", "column"), tiles.places.T, strict=True))
        columns |= dict(zip("yx", tiles.grid.centers(tiles.places).T, strict=True))
        columns["class"] = names[self.labels[tiles.tissue] - 1]
        for name, plane in zip(self.classes, self.membership, strict=True):
            columns[f"membership_{name}"] = plane[tiles.tissue]
        return tiles.stack.placed(pd.DataFrame(columns), tiles.plane_numbers)


def heatmap(
    tiles: Tiles,
    head: HeadLike = None,
    n_clusters: int | None = None,
    abstain: bool = defaults.ABSTAIN,
    *,
    rng: Seed = defaults.SEED,
) -> Heatmap:
    """Give each embedded tile its fuzzy memberships. For research, not for diagnosis.

    Parameters
    ----------
    tiles : Tiles
        From `embed_tiles`.
    head : Head, path or name, optional
        "tissue", the default, tells epithelium, stroma, lymphocytes, fat and mucus apart. "breast"
        tells benign from malignant breast tissue in H&E. If the head is of another backbone, and
        none was asked for when the tiles were made in this process, they are made again.
    n_clusters : int, optional
        Find this many unnamed groups in the tiles, instead of using a head.
    abstain : bool
        Give NaN to tiles that are unlike those the head was trained on.
    rng : int or numpy.random.Generator
        Seeds the groups.
    """
    if not isinstance(tiles, Tiles):
        raise InputError(
            "A heatmap is made from embedded tiles: call embed_tiles on the image first."
        )
    if n_clusters is not None and head is not None:
        raise InputError("Give either a head or a number of unnamed groups, not both.")
    if n_clusters is None:
        head = as_head(head, tiles.backbone.name)
        if tiles.embed_for and head.backbone.digest != tiles.backbone.digest:
            tiles = tiles.embed_for(head=head)
    else:
        head = fit_groups([tiles], n_clusters, rng=rng)
    embedding = embedding_of(tiles, head)
    unfamiliar = np.zeros(len(embedding), bool)
    if abstain:
        unfamiliar = head.unfamiliar(tiles.features) | (not head.knows(tiles.specimen))
    membership = np.where(unfamiliar[:, None], np.float32(np.nan), head.memberships(embedding))
    return Heatmap(
        tiles.on_grid(membership, np.nan), tiles.on_grid(unfamiliar, False), embedding, tiles, head
    )

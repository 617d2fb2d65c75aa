"""A trained head: one linear layer on a backbone's features, and FCM centres in its output."""

from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import defaults
from ..errors import InputError
from ..formats import Content, Format, all_finite, parsed, require
from ..models.backbones.layout import HISTOLOGY, RESNET50, Features, Identity
from ..storage import PathLike
from .grid import TileScale
from .scaling import Familiarity, Rows, Scaling, in_parts, unit_length

SHIPPED_HEADS = Path(__file__).with_name("heads")
"""Holds a file for each name and backbone."""

_FORMAT = Format("head", 2)
_WIDEST_CONTEXT = 1e5

Layer = tuple[Features, Features, NDArray[np.float64], float]
"""A linear layer's weight and bias, and the centres and fuzziness of FCM in its output."""


@dataclass(frozen=True, eq=False)
class Head:
    """Turns tiles' features into an embedding, and that into memberships of its classes.

    Attributes
    ----------
    classes : tuple of str
    tile_scale : TileScale
    scaling : Scaling
        What is done to the features before the linear layer.
    weight, bias : (d, features) and (d,) arrays
        The linear layer. Its output is brought to unit length.
    centers : (k, d) array
        One FCM centre per class.
    m : float
        The fuzziness.
    familiarity : Familiarity or None
        Tells which tiles the head should keep quiet about.
    notes : dict
        How it was trained.
    backbone : Identity
        The network whose features it takes.
    specimens : tuple of str
        The kinds of picture that it answers on, such as "H&E". With none, it answers on any.
    context : float
        The micrometres over which a tile's neighbours count too, as a Gaussian's sigma.
    calibration : (2, n) array or None
        Of a diagnostic head, which judges the epithelium alone: what each FCM membership of its
        second class is reported as.
    """

    classes: tuple[str, ...]
    tile_scale: TileScale
    scaling: Scaling = field(repr=False)
    weight: Features = field(repr=False)
    bias: Features = field(repr=False)
    centers: NDArray[np.float64] = field(repr=False)
    m: float
    familiarity: Familiarity | None = field(repr=False)
    notes: dict[str, Any] = field(default_factory=dict, repr=False)
    backbone: Identity = RESNET50.identity
    specimens: tuple[str, ...] = ()
    context: float = 0
    calibration: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def is_diagnostic(self) -> bool:
        return self.calibration is not None

    def project(self, features: Rows) -> Features:
        """Return the linear layer's ``(n, d)`` output."""
        parts = [self.scaling.rows(part) @ self.weight.T for part in in_parts(features)]
        return np.concatenate(parts) + self.bias

    def embed(self, features: Rows) -> Features:
        """Return the ``(n, d)`` embedding of tiles' features, each taken alone."""
        return unit_length(self.project(features))

    def memberships(self, embedding: Features) -> Features:
        """Return the ``(n, k)`` memberships of embedded tiles."""
        # Imports numba, which planning does not need.
        from ..clustering.cmeans import compute_memberships

        if not len(embedding):
            return np.empty((0, len(self.classes)), np.float32)
        found = compute_memberships(embedding, self.centers, m=self.m)
        if self.calibration is None:
            return found
        second = np.interp(found[:, 1], *self.calibration)
        return np.column_stack([1 - second, second]).astype(np.float32)

    def unfamiliar(self, features: Rows) -> NDArray[np.bool_]:
        """Tell which tiles are unlike those that the head was trained on."""
        if self.familiarity is None:
            return np.zeros(len(features), bool)
        return self.familiarity.strangeness(features) > self.familiarity.limit

    def knows(self, specimen: str) -> bool:
        return specimen in self.specimens or not (specimen and self.specimens)

    def check_backbone(self, backbone: Identity) -> None:
        """Raise unless features of this backbone are the ones that the head takes."""
        if backbone.digest != self.backbone.digest:
            ours = self.backbone.name
            theirs = f"another version of {ours}" if backbone.name == ours else backbone.name
            raise InputError(
                f"This head takes features of the backbone {ours}, not of {theirs}: embed the "
                f"image with {ours}, or use unnamed groups or a head trained on {theirs}."
            )

    def save(self, path: PathLike) -> None:
        """Write the head as safetensors, for `load_head`."""
        _FORMAT.write_arrays(path, self.content())

    def content(self) -> Content:
        """Return all that is saved, by name."""
        content = {name: getattr(self, name) for name in (*_PLAIN_FIELDS, *_LATER_FIELDS)}
        content |= {"tile_scale": self.tile_scale._asdict()} | self.backbone.content()
        content |= _prefixed("scaling", self.scaling)
        if self.familiarity:
            content |= _prefixed("familiarity", self.familiarity.scaling)
            content["familiarity.limit"] = self.familiarity.limit
        return content


HeadLike = Head | PathLike | None

_PLAIN_FIELDS = "classes", "weight", "bias", "centers", "m", "notes"
_LATER_FIELDS = "specimens", "context", "calibration"  # Version 1 has none of these.


def load_head(path: PathLike) -> Head:
    """Read a head that `Head.save` or the ``train`` command wrote."""
    with _FORMAT.reading_arrays(path) as content:
        limit = parsed(content.get("familiarity.limit"), float | None)
        content |= {
            name: parsed(content.get(name, ()), tuple[str, ...])
            for name in ("classes", "specimens")
        }
        head = Head(
            **{name: content[name] for name in _PLAIN_FIELDS},
            **{name: content[name] for name in _LATER_FIELDS if name in content},
            backbone=Identity(*parsed(Identity.recorded(content), tuple[str, str, int])),
            tile_scale=TileScale(**content["tile_scale"]),
            scaling=_scaling("scaling", content),
            familiarity=None
            if limit is None
            else Familiarity(_scaling("familiarity", content), limit),
        )
        trial = np.ones((1, head.backbone.width), np.float32)
        strangeness = head.familiarity.strangeness(trial) if head.familiarity else 0
        gaps = head.centers - head.embed(trial)
        reported = (
            0 if head.calibration is None else np.interp([0, 0.5, 1], *head.calibration).sum()
        )
        pixels, micrometres = parsed(head.tile_scale, tuple[int, float | None])
        require(
            head.centers.shape == (len(head.classes), *head.bias.shape) == gaps.shape,
            isinstance(head.notes, dict),
            np.isfinite(gaps + reported + strangeness).all(),
            all(all_finite(each) for each in content.values() if isinstance(each, np.ndarray)),
            parsed(head.m, float) > 1 and 0 <= head.context < _WIDEST_CONTEXT,
            pixels > 0 and (micrometres is None or micrometres > 0),
        )
        return head


def as_head(head: HeadLike, backbone: str | None = None) -> Head:
    """Accept a head, its file, or a shipped one's name. Of those, prefer one for ``backbone``."""
    if isinstance(head, Head):
        return head
    name = defaults.HEAD if head is None else head
    if name not in defaults.SHIPPED_HEADS:
        return load_head(name)
    made_for = backbone, HISTOLOGY.identity.name, RESNET50.identity.name
    return next(
        _shipped(file) for each in made_for if (file := f"{name}-{each}") in _shipped_files()
    )


@cache
def _shipped_files() -> set[str]:
    return {path.stem for path in SHIPPED_HEADS.iterdir()}


@cache
def _shipped(file: str) -> Head:
    return load_head(SHIPPED_HEADS / f"{file}.safetensors")


def _prefixed(prefix: str, scaling: Scaling) -> Content:
    return {f"{prefix}.{name}": value for name, value in asdict(scaling).items()}


def _scaling(prefix: str, content: Content) -> Scaling:
    stages, *rest = (content[f"{prefix}.{name}"] for name in Scaling.__dataclass_fields__)
    scaling = Scaling(tuple(stages), *rest)
    never_negative = Identity.recorded(content) == RESNET50.identity
    require(scaling.power == 1 or (never_negative and 0 < scaling.power < 1))
    return scaling

"""One validated config for each step. Jobs, command options and stored settings come from these.

The command line imports this module for its help, so it must not load any heavy library.
"""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from .. import defaults
from ..errors import InputError


class Flag(NamedTuple):
    """A field's command option, where its names or its type differ from the field's."""

    names: tuple[str, ...] = ()
    annotation: Any = None


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


class Config(BaseModel):
    """Immutable options. An invalid one raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ")
            if first["loc"]:
                message = f"{first['loc'][0]} is invalid, got {first['input']!r}: {message}."
            raise InputError(message) from None

    @classmethod
    def select_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return this step's part of a job's ``settings``, with defaults for absent ones."""
        return {name: settings.get(name, field.default) for name, field in cls.model_fields.items()}


class ImageConfig(Config, title="Images"):
    """How every step reads its inputs, and where its networks run."""

    pixel_size: Annotated[
        PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None, Flag(annotation=float | None)
    ] = Field(None, description="In micrometres, where the files' own is missing or wrong.")
    modality: defaults.Modality | None = Field(
        None, description="By default, what each file says or looks like."
    )
    fit_together: Annotated[bool, Flag(("--fit-together",))] = Field(
        False, description="Fit once on all inputs, so that a label means the same in each."
    )
    device: str = Field(defaults.DEVICE, description="auto, cuda, mps or cpu.")


class ClusterConfig(Config, title="Colours"):
    """The options of `segment`."""

    method: defaults.Method = Field(defaults.METHOD, description="FCM alone, or with grey wolves.")
    n_clusters: Annotated[int, Flag(("--clusters",))] = Field(
        defaults.N_CLUSTERS, ge=1, description="How many colours to tell apart."
    )
    m: Annotated[float, Flag(("--fuzziness", "-m"))] = Field(
        defaults.FUZZINESS, gt=1, description="FCM's m, above 1."
    )
    preset: defaults.Preset = Field(
        defaults.PRESET, description="Our settings, or those published in the paper."
    )
    preprocess: Annotated[bool, Flag(("--preprocess",))] = Field(
        False, description="Remove noise and specks before clustering colours."
    )
    centers: Any = Field(None, description="Saved cluster centres to apply.")
    rng: Annotated[int, Flag(("--seed",))] = Field(
        defaults.SEED, ge=0, description="The same seed gives the same result."
    )


class DetectionConfig(Config, title="Nuclei"):
    """The options of `find_nuclei`."""

    diameter: PositiveFloat | None = Field(
        None, description="Of a typical nucleus, in pixels. By default it is estimated."
    )
    channel: Annotated[str | int | None, Flag(annotation=str | None)] = Field(
        None, description="The nuclear stain's name, or its number from 0. By default, by its name."
    )
    model: Any = Field(
        None, description="The nucleus network: default, any-stain, fast, or a file."
    )


class FilterConfig(Config, title="Filters"):
    """The options of `filter_nuclei`."""

    min_area: float | None = Field(None, ge=0, description="In µm², or in pixels if unknown.")
    max_area: float | None = Field(None, ge=0, description="In the same unit.")
    keep_edge: Annotated[bool, Flag(("--edge/--no-edge",))] = Field(
        True, description="Keep nuclei that the image's edge cuts."
    )
    min_membership: float | None = Field(None, ge=0, le=1, description="From 0 to 1.")


class MarkerConfig(Config, title="Markers"):
    """The options of `measure_stains` and `score_marker`."""

    marker: Annotated[str | int | None, Flag(annotation=str | None)] = Field(
        None, description="Score dab, or a fluorescence channel."
    )
    thresholds: Annotated[
        list[float] | None, BeforeValidator(_wrap_scalar), Flag(("--threshold",))
    ] = Field(None, description="The lowest positive level. Give three for the grades.")
    compartment: defaults.Compartment = Field(
        defaults.COMPARTMENT, description="Where the marker is."
    )
    hotspot_size: int = Field(defaults.HOTSPOT_SIZE, ge=1, description="In nuclei.")
    stains: Any = Field(None, description="Vectors from estimate-stains.")
    ring: float | None = Field(
        None, ge=0, description="Measure cytoplasm this wide, in µm or else in pixels."
    )

    @model_validator(mode="after")
    def _require_marker(self) -> Self:
        if self.marker is None and (self.thresholds or self.compartment != defaults.COMPARTMENT):
            raise ValueError("thresholds and compartment need a marker, such as dab.")
        return self


class ClassConfig(Config, title="Classes"):
    """The options of `classify_nuclei`."""

    classifier: Any = Field(None, description="A saved nucleus classifier.")
    nucleus_groups: Annotated[int | None, Flag(("--groups",))] = Field(
        None, ge=2, description="Instead, this many unnamed groups of nuclei."
    )

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if self.classifier and self.nucleus_groups:
            raise ValueError("Give either classifier or nucleus_groups, not both.")
        return self


class RegionConfig(Config, title="Regions"):
    """The regions of `measure_regions`."""

    regions: Any = Field(
        None, description="tissue; a head's file; GeoJSON; or a folder with GeoJSON for each image."
    )


class TissueMapConfig(Config, title="Tissue map"):
    """The options of `embed_tiles` and `heatmap`."""

    head: Any = Field(
        None, description="tissue, which is the default; breast; or the file of a trained head."
    )
    n_clusters: Annotated[int | None, Flag(("--groups",))] = Field(
        None, ge=2, description="Find this many unnamed groups instead."
    )
    tile_size: int | None = Field(
        None, ge=1, description="In pixels. By default, the head's scale."
    )
    stride: int | None = Field(
        None, ge=1, description="Pixels between tiles. Less gives a finer map."
    )
    abstain: bool = Field(defaults.ABSTAIN, description="Leave out tiles unlike the training data.")
    backbone: Any = Field(
        None, description="histology, resnet50, or a timm model's hub name or folder."
    )

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if self.head and self.n_clusters:
            raise ValueError("Give either head or n_clusters, not both.")
        return self


class SegmentConfig(
    RegionConfig,
    ClassConfig,
    MarkerConfig,
    FilterConfig,
    DetectionConfig,
    ClusterConfig,
    ImageConfig,
):
    """The steps of the ``segment`` command, from last to first."""


class HeatmapConfig(TissueMapConfig, ImageConfig):
    """The steps of the ``heatmap`` command, from last to first."""

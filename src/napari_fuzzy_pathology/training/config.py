"""The TOML file that describes a nucleus network's datasets and training stages."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from .. import defaults
from ..errors import InputError
from ..models.nucleus_io import STRIDE, TYPE_CLASSES, Architecture
from .examples import Stain
from .nucleus_crops import CROP_SIZE
from .schedule import Schedule

TypeClass = Literal[TYPE_CLASSES]  # type: ignore[valid-type]


class DatasetConfig(BaseModel, extra="forbid", frozen=True):
    """A directory with ``images``, and ``masks``, ``points`` or ``boxes`` of the same stems.

    Attributes
    ----------
    stain : str
    share : float
        The sampling weight, relative to other datasets. With 0, all images are for testing.
    group : regular expression, optional
        Its first group finds the patient or organ in an image's stem.
    group_column : str, optional
        A column of ``index.csv`` whose value replaces the stem, for ``group`` and ``test``.
    test : regular expression, optional
        Matches the stems of the test split. By default, that is a sixth of the groups.
    smear : bool
        Whether the nuclei are those of a smear, which have no cell types.
    types : dict from int to a list of classes
        The classes that each value in ``types``, or in the ``type`` of ``points``, may mean.
    """

    stain: Stain
    share: NonNegativeFloat
    group: re.Pattern[str] | None = None
    group_column: str | None = None
    test: re.Pattern[str] | None = None
    smear: bool = False
    types: dict[Annotated[int, Field(ge=0, le=255)], list[TypeClass]] = Field(default_factory=dict)


class StageConfig(BaseModel, extra="forbid", frozen=True):
    """One training run, whose result is ``<name>.safetensors``.

    ``start`` and ``teacher`` name an earlier stage, or a network's file relative to the config.
    """

    name: str = Field("network", pattern=r"^[\w-]+$")
    architecture: Architecture = Architecture()
    start: str | None = None
    teacher: str | None = None
    steps: PositiveInt = 6000
    rate: NonNegativeFloat = 0.008
    batch: PositiveInt = 24
    crop_size: PositiveInt = Field(CROP_SIZE, multiple_of=STRIDE)
    optimizer: Literal["muon", "adamw"] = "muon"
    seed: int = defaults.SEED

    @field_validator("architecture")
    @classmethod
    def check_embedding(cls, architecture: Architecture) -> Architecture:
        if min(architecture.embedding_width, architecture.bottom_block_count) < 1:
            raise ValueError("embedding_width and bottom_block_count must be at least 1")
        return architecture

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.steps, self.rate, self.batch, self.seed, self.optimizer)


class TrainingConfig(BaseModel, frozen=True):
    """The array of tables ``stages``; every other table is a dataset, named by its directory."""

    datasets: dict[str, DatasetConfig] = Field(min_length=1)
    stages: list[StageConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def check_stage_names(self) -> Self:
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise ValueError("stages must have distinct names")
        return self


def read_config(path: Path, **overrides: object) -> TrainingConfig:
    """Read and validate a config. Without ``stages``, it has one stage with the defaults.

    ``overrides`` that are not None replace the fields of the first stage.
    """
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        first, *others = tables.pop("stages", [{}])
        first |= {name: value for name, value in overrides.items() if value is not None}
        return TrainingConfig(stages=[first, *others], datasets=tables)
    except ValidationError as error:
        detail = error.errors()[0]
        cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
        raise InputError(f"{path} is not a valid training config ({cause}).") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a valid training config ({error}).") from error

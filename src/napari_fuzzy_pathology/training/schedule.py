"""The hyperparameters of one training run."""

from dataclasses import dataclass
from typing import Literal

from .. import defaults

_WARMUP_STEPS = 40
_DECAY_FRACTION = 0.6


@dataclass(frozen=True)
class Schedule:
    """``rate`` is the peak learning rate, and ``batch`` the number of crops in a step."""

    steps: int
    rate: float
    batch: int = 24
    seed: int = defaults.SEED
    optimizer: Literal["muon", "adamw"] = "muon"

    def compute_rate(self, step: int) -> float:
        """Warm up, hold, and decay linearly to zero."""
        warmup = (step + 1) / min(_WARMUP_STEPS, self.steps / 4)
        return self.rate * min(warmup, 1, (1 - step / self.steps) / _DECAY_FRACTION)

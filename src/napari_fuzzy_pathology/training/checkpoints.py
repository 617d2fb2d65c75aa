"""Save a training run at intervals, and resume it."""

import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from ..formats import Content, Format
from ..models.migrations import migrate_weight_names
from ..progress import Progress
from .trainer import Trainer

_FORMAT = Format("nucleus training checkpoint", 2)
_SAVE_INTERVAL_SECONDS = 60


def train_resumably(trainer: Trainer, path: Path, fingerprint: str, progress: Progress) -> None:
    """Run the remaining steps. ``fingerprint`` identifies the data and the initial weights."""
    run = asdict(trainer.schedule) | {"fingerprint": fingerprint}
    if path.exists():
        _load_checkpoint(trainer, path, run)
    steps, saved_at = trainer.schedule.steps, time.monotonic()
    progress("Training", trainer.step_count / steps)
    for step_count in trainer.run_steps():
        if step_count == steps or time.monotonic() > saved_at + _SAVE_INTERVAL_SECONDS:
            _save_checkpoint(trainer, path, run)
            saved_at = time.monotonic()
        progress("Training", step_count / steps)


def _get_modules(trainer: Trainer) -> dict[str, torch.nn.Module]:
    return {"weights": trainer.module, "average": trainer.average}


def _save_checkpoint(trainer: Trainer, path: Path, run: Content) -> None:
    tensors = {
        f"{part}/{name}": tensor
        for part, module in _get_modules(trainer).items()
        for name, tensor in module.state_dict().items()
    }
    for name, parameter in trainer.module.named_parameters():
        tensors |= {f"{part}/{name}": v for part, v in trainer.optimizer.state[parameter].items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    _FORMAT.write_arrays(path, arrays | {"run": run, "losses": trainer.losses})


def _load_checkpoint(trainer: Trainer, path: Path, run: Content) -> None:
    with _FORMAT.reading_arrays(path) as content:
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for key, array in content.items():
            if isinstance(array, np.ndarray):
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = torch.tensor(array)
        stored_run = content["run"]
        # Version 1 identified its data differently, and lacks the layers that were added since.
        if is_version_1 := stored_run.pop("origin", None):
            stored_run = run | stored_run
            parts = {part: migrate_weight_names(tensors) for part, tensors in parts.items()}
        if changed := [name for name in run if stored_run[name] != run[name]]:
            raise InputError(
                f"{path} is of a run with another {changed[0]} ({stored_run[changed[0]]}, "
                f"not {run[changed[0]]}): choose another output directory."
            )
        for part, module in _get_modules(trainer).items():
            module.load_state_dict(parts.pop(part), strict=not is_version_1)
        state = {
            index: {part: tensors[name] for part, tensors in parts.items() if name in tensors}
            for index, (name, _) in enumerate(trainer.module.named_parameters())
        }
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})
        trainer.losses = content["losses"]

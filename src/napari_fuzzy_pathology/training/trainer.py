"""The training loop of every network. A resumed run ends with the weights of an unbroken one."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate

from ..models.backends.gpu import DEVICE_LOCK
from ..threads import map_on_cores, stream_on_cores
from ..torch_runtime import block_triton_in_viewer, use_one_thread
from .muon import Muon
from .schedule import Schedule

SampleCrop = Callable[[np.random.Generator], tuple[Any, ...]]
ComputeLoss = Callable[[Any, Sequence[Tensor]], Tensor]

_MICROBATCH_SIZE = 6  # More crops would overflow a CPU core's cache.
_PREFETCH_COUNT = 4
_AVERAGED_FRACTION = 0.02


class _Batches(Dataset[list[Tensor]]):
    """Each crop depends only on the seed and its index in the run."""

    def __init__(self, sample_crop: SampleCrop, seed: int) -> None:
        self._sample_crop, self._seed = sample_crop, seed

    def __getitem__(self, indices: range) -> list[Tensor]:
        generators = (np.random.default_rng([self._seed, index]) for index in indices)
        return default_collate([*map(self._sample_crop, generators)])


class Trainer:
    """Optimizes ``module``, and maintains a moving ``average`` of it, which is the result.

    Parameters
    ----------
    module : torch.nn.Module
    sample_crop : callable
        From a random generator to a tuple of arrays.
    compute_loss : callable
        From ``module`` and a batch of those tuples, on the device, to a scalar.
    schedule : Schedule
    device : str
    worker_count : int
        The number of processes that prepare batches for a GPU. With 0, threads do.
    """

    def __init__(
        self,
        module: nn.Module,
        sample_crop: SampleCrop,
        compute_loss: ComputeLoss,
        schedule: Schedule,
        device: str = "cpu",
        worker_count: int = 0,
    ) -> None:
        block_triton_in_viewer()
        self.schedule, self.device, self.losses = schedule, torch.device(device), list[float]()
        self._batches, self._compute_loss = _Batches(sample_crop, schedule.seed), compute_loss
        self._worker_count, self._is_cpu = worker_count, device == "cpu"
        has_bfloat16 = {"cuda": True, "cpu": get_host_cpu_features().get("avx512bf16")}
        self._autocast = bool(has_bfloat16.get(self.device.type))
        with DEVICE_LOCK:
            self.module = module.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
            self.average = copy.deepcopy(self.module).eval().requires_grad_(False)
        self._parameters = list(self.module.parameters())
        self.optimizer = (
            Muon(self._parameters)
            if schedule.optimizer == "muon"
            else torch.optim.AdamW(self._parameters, weight_decay=0.05, betas=(0.9, 0.98))
        )

    @property
    def step_count(self) -> int:
        return len(self.losses)

    def run_steps(self) -> Iterator[int]:
        """Run the remaining steps, and yield the step count after each."""
        size = self.schedule.batch
        steps = range(self.step_count, self.schedule.steps)
        crop_indices = [range(step * size, (step + 1) * size) for step in steps]
        # A batch norm's statistics need the whole batch, and one writer.
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in self.module.modules())
        use_microbatches = self._is_cpu and not has_batch_norm
        batches: Any = crop_indices if use_microbatches else self._prefetch_batches(crop_indices)
        for batch in batches:
            with ExitStack() as stack:
                if not self._is_cpu:
                    stack.enter_context(DEVICE_LOCK)
                if use_microbatches:
                    stack.enter_context(use_one_thread())
                    self._update_weights(self._compute_microbatch_gradients(batch))
                else:
                    self._update_weights([self._compute_gradients(batch)])
            yield self.step_count

    def _prefetch_batches(self, crop_indices: list[range]) -> Iterator[Any]:
        if self._is_cpu or not self._worker_count:
            return stream_on_cores(self._batches.__getitem__, crop_indices, _PREFETCH_COUNT)
        loader = DataLoader(
            self._batches,
            batch_size=None,
            sampler=crop_indices,
            num_workers=self._worker_count,
            pin_memory=self.device.type == "cuda",
        )
        return iter(loader)

    def _compute_microbatch_gradients(self, indices: range) -> list[tuple[Tensor, ...]]:
        """Give each core its own crops, which is faster than sharing each convolution."""
        count = max(1, len(indices) // _MICROBATCH_SIZE)
        microbatches = [indices[start::count] for start in range(count)]
        return map_on_cores(lambda part: self._compute_gradients(self._batches[part]), microbatches)

    def _compute_gradients(self, batch: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the loss, followed by each parameter's gradient."""
        batch = [
            tensor.to(self.device, non_blocking=self.device.type == "cuda") for tensor in batch
        ]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocast):
            loss = self._compute_loss(self.module, batch)
        return loss.detach(), *torch.autograd.grad(loss, self._parameters)

    def _update_weights(self, results: list[tuple[Tensor, ...]]) -> None:
        loss, *gradients = (sum(parts[1:], parts[0]) for parts in zip(*results, strict=True))
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        if self.schedule.optimizer == "adamw":
            nn.utils.clip_grad_norm_(self._parameters, 2 * len(results))
        self.optimizer.param_groups[0]["lr"] = self.schedule.compute_rate(self.step_count)
        self.optimizer.step()
        horizon = min(self.step_count / 4, _AVERAGED_FRACTION * self.schedule.steps) + 1
        averages, values = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, self.module)
        )
        torch._foreach_lerp_(averages, values, 1 / horizon)
        self.losses.append(round(loss.item() / len(results), 4))

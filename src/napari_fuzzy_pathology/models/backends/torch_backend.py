"""Run a module in PyTorch, on a GPU."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .gpu import DEVICE_LOCK, lock_for_inference

_MAX_BATCH_PIXELS = 128 * 224**2


class TorchBackend:
    """Runs batches, which it halves whenever the device runs out of memory.

    ``half`` selects mixed precision, and ``exact`` true float32. The default may use TF32.
    """

    def __init__(
        self, module: nn.Module, device: str, *, half: bool = False, exact: bool = False
    ) -> None:
        self._device, self.exact = torch.device(device), exact
        self.half = half and not exact and self._device.type != "cpu"
        with DEVICE_LOCK:
            self.module = module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, inputs: NDArray[Any], *arguments: object) -> list[NDArray[np.float32]]:
        """Return the module's outputs. It receives ``arguments`` after each batch."""
        batch_size = max(1, _MAX_BATCH_PIXELS // (inputs.shape[1] * inputs.shape[2]))
        results, start = [], 0
        while start < len(inputs):
            batch = inputs[start : start + batch_size]
            try:
                results.append(self._run_batch(batch, arguments))
                start += len(batch)
            except RuntimeError as error:
                # Apple's MPS has no error class for this.
                if "out of memory" not in str(error) or len(batch) == 1:
                    raise
                batch_size = len(batch) // 2
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _run_batch(self, batch: NDArray[Any], arguments: tuple[object, ...]) -> list[NDArray[Any]]:
        with lock_for_inference(exact=self.exact):
            inputs = torch.from_numpy(np.require(batch, requirements=["C", "W"])).to(self._device)
            with torch.autocast(self._device.type, torch.float16, enabled=self.half):
                outputs = self.module(inputs, *arguments)
            if not self.half or all(output.isfinite().all() for output in outputs):
                return [output.float().contiguous().cpu().numpy() for output in outputs]
            message = "The network gives NaN in half precision, so it continues in float32."
            warnings.warn(message, stacklevel=1)
            self.half = False
            return self._run_batch(batch, arguments)

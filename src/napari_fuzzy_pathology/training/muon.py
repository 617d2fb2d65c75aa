"""The Muon optimizer (Jordan et al., 2024), which steps along orthogonalized momentum.

`torch.optim.Muon` takes neither convolutions nor biases, and computes in bfloat16, which most CPUs
emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.015
_VECTOR_RATE = 0.15  # The root mean square of a bias's step, relative to the learning rate.
# Five iterations of this polynomial bring every singular value near 1.
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


class Muon(torch.optim.Optimizer):
    """Vectors, which have one singular value, take normalized steps."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in group["params"]:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        # Parameters of one shape form a batch, which saves a GPU most of its kernel launches.
        for shape, parameters in by_shape.items():
            directions = torch.stack([*map(self._update_momentum, parameters)])
            if len(shape) == 1:
                steps = _VECTOR_RATE * torch.nn.functional.rms_norm(directions, shape, eps=1e-24)
            else:
                steps = orthogonalize(directions.flatten(2)).view_as(directions)
                torch._foreach_mul_(parameters, 1 - group["lr"] * _WEIGHT_DECAY)
            torch._foreach_sub_(parameters, steps.unbind(), alpha=group["lr"])

    def _update_momentum(self, parameter: Tensor) -> Tensor:
        """Return the Nesterov direction."""
        state, gradient = self.state[parameter], parameter.grad
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        return gradient.lerp(
            state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM
        ).contiguous()


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return a batch of matrices with the same singular vectors, and singular values near 1."""
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    # A kernel has far fewer rows than columns, so iterating on its Gram matrix is cheaper.
    gram = matrices @ matrices.mT
    product = torch.eye(gram.shape[1], device=gram.device)
    for remaining in reversed(range(5)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ matrices

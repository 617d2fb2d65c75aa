"""Round convolution kernels to integers so that their errors cancel on smooth inputs."""

import numpy as np
from numpy.typing import NDArray

_NEIGHBOUR_CORRELATION = 0.8


def dither_kernels(kernels: NDArray[np.floating], max_weight: int) -> NDArray[np.float32]:
    """Round each square kernel's weights in turn, and diffuse each error into the remaining ones.

    The more correlated two inputs are, the more of one weight's error the other can cancel.
    """
    positions = np.arange(kernels.shape[-1])
    along_axis = _NEIGHBOUR_CORRELATION ** np.abs(positions - positions[:, None])
    covariance = np.kron(along_axis, along_axis) + 1e-3 * np.eye(len(positions) ** 2)
    diffusion = np.linalg.cholesky(np.linalg.inv(covariance)).T.astype(np.float32)
    weights = kernels.reshape(-1, len(covariance)).T.astype(np.float32, order="C")
    for index, row in enumerate(diffusion):
        rounded = np.clip(np.rint(weights[index]), -max_weight, max_weight)
        weights[index:] += np.outer(row[index:] / row[index], rounded - weights[index])
    return np.rint(weights.T).reshape(kernels.shape)

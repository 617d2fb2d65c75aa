"""The result of a fuzzy clustering, and the names of its indices. Does not import numba."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

INDEX_NAMES = {
    "pc": ("Partition coefficient", "higher"),
    "pe": ("Partition entropy", "lower"),
    "mpc": ("Modified partition coefficient", "higher"),
    "mpe": ("Modified partition entropy", "lower"),
    "db": ("Davies-Bouldin", "lower"),
    "ch": ("Calinski-Harabasz", "higher"),
    "xb": ("Xie-Beni", "lower"),
}
"""Each validity index's full name, and which direction is better."""


@dataclass(frozen=True, eq=False)
class Partition:
    """A fuzzy partition of ``n`` samples into ``c`` clusters.

    Attributes
    ----------
    centers : (c, d) array
    membership : (n, c) array
        Each sample's membership in each cluster, for the final centres. Rows sum to 1.
    labels : (n,) array
        The cluster, 0 to c − 1, of each sample's largest membership.
    objective : float
        The sum over samples and clusters of membership ** m × squared distance.
    m : float
        The fuzziness that was used.
    n_iter : int
        The number of centre updates on all samples.
    """

    centers: NDArray[np.float64]
    membership: NDArray[np.float32]
    labels: NDArray[np.int32]
    objective: float
    m: float
    n_iter: int

"""What the backends have in common."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

Backend = Callable[[NDArray[Any]], list[NDArray[Any]]]
"""From a batch to a network's outputs."""


class BackendCache[Value]:
    """Retains the ``capacity`` most recently used values, each of which is built once."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._values_by_process: dict[int, dict[Hashable, Value]] = {}

    def get_or_build(self, key: Hashable, build: Callable[[], Value]) -> Value:
        with self._lock:
            # A forked child lacks its parent's threads: using or freeing such a session would hang.
            values = self._values_by_process.setdefault(os.getpid(), {})
            value = values.pop(key) if key in values else build()
            values[key] = value
            if len(values) > self._capacity:
                del values[next(iter(values))]
            return value

"""Keeps what scalebench does again and again beside a job to a small share of one core."""

import time


class CpuBudget:
    """Do the work in a `with` block, and then wait `rest_s` before doing it again."""

    def __init__(self, share_of_core: float) -> None:
        self._share = share_of_core
        self.rest_s = 0.0

    def __enter__(self) -> "CpuBudget":
        self._began_s = time.thread_time()
        return self

    def __exit__(self, *_: object) -> None:
        self.rest_s = (time.thread_time() - self._began_s) / self._share

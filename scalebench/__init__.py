"""Measure how training scales over devices, and why it does not."""

from scalebench.workload import Context, Workload

__all__ = ["Context", "Workload"]

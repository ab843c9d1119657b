"""Old names."""

from scalebench.rank.script.controls import StopScript as Measured
from scalebench.rank.script.measuring import ScriptDriver as Director

__all__ = ["Director", "Measured"]

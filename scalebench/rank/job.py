"""Old names."""

from scalebench.rank.runtime import JoinedRank as Job
from scalebench.rank.runtime import Rank as BareJob

__all__ = ["BareJob", "Job"]

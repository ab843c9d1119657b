"""What a run trained. A sweep, --resume and `compare` all judge by it."""

from scalebench.results.base import Result

# In fewer batches, a length that varies may well stay the same by chance.
_FEWEST_BATCHES = 4


class Extent(Result, frozen=True, kw_only=True):
    """One dimension of the inputs, over the batches that were seen."""

    mean: float
    deviation: float
    batches: int

    @property
    def is_fixed(self) -> bool:
        return self.deviation == 0 and self.batches >= _FEWEST_BATCHES


class Work(Result, frozen=True, kw_only=True):
    """As the launches of one size saw it. None stands for what could not be seen."""

    devices: int
    batch_per_pass: float | None
    parameter_shapes_sha256: str | None
    parameters: int | None
    """Those of rank 0."""
    parameters_on_all_ranks: int
    frozen_parameters: int | None
    """Those of rank 0 that take no gradient."""
    inputs: tuple[str, ...] | None
    """The tensors of the first batch."""
    extents: dict[str, Extent]
    precision: str | None
    optimizer: str
    flops_per_sample: tuple[float, ...]
    """One count for each launch that made one."""

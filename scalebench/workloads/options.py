"""Checks on the `--set` values, which arrive as strings."""

from scalebench.errors import UsageError
from scalebench.workload import Context


def integer(
    ctx: Context, key: str, *, minimum: int = 1, maximum: int | None = None, multiple_of: int = 1
) -> int:
    text = ctx.options[key]
    wanted = "a whole number" if multiple_of == 1 else f"a multiple of {multiple_of}"
    wanted += f", at least {minimum}" if maximum is None else f" from {minimum} to {maximum}"
    problem = UsageError(f"--set {key}={text} does not suit this model.", f"Give {wanted}.")
    try:
        value = int(text)
    except ValueError:
        raise problem from None
    if value < minimum or value % multiple_of or (maximum is not None and value > maximum):
        raise problem
    return value


def choice(ctx: Context, key: str, allowed: tuple[str, ...]) -> str:
    value = ctx.options[key].strip().lower()
    if value not in allowed:
        raise UsageError(f"--set {key}={value} is not known.", f"Give {' or '.join(allowed)}.")
    return value


def image_size_for_stride_32(ctx: Context) -> int:
    """From 64 px the coarsest map has several cells, which batch norm needs at a batch of one."""
    return integer(ctx, "image_size", minimum=64, multiple_of=32)

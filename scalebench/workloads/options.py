"""Checks on the `--set` values, which arrive as strings."""

from contextlib import suppress

from scalebench.errors import UsageError
from scalebench.workload import Context


def integer(
    ctx: Context, key: str, *, minimum: int = 1, maximum: int | None = None, multiple_of: int = 1
) -> int:
    text = ctx.options[key]
    wanted = "a whole number" if multiple_of == 1 else f"a multiple of {multiple_of}"
    wanted += f", at least {minimum}" if maximum is None else f" from {minimum} to {maximum}"
    with suppress(ValueError):
        value = int(text)
        if value >= minimum and value % multiple_of == 0 and (maximum is None or value <= maximum):
            return value
    raise UsageError(f"--set {key}={text} does not suit this model.", f"Give {wanted}.")


def choice(ctx: Context, key: str, allowed: tuple[str, ...]) -> str:
    value = ctx.options[key].strip().lower()
    if value not in allowed:
        raise UsageError(f"--set {key}={value} is not known.", f"Give {' or '.join(allowed)}.")
    return value


def image_size_for_stride_32(ctx: Context) -> int:
    """From 64 px the coarsest map has several cells, which batch norm needs at a batch of one."""
    return integer(ctx, "image_size", minimum=64, multiple_of=32)

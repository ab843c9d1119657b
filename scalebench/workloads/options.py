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

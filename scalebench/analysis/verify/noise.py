"""Whether each rank draws dropout masks and noise of its own."""

from scalebench.records import Draw, Noise
from scalebench.results import Verified
from scalebench.store.reading import TrialData

_MASKS = ("dropout", "bernoulli", "attention", "rnn")


def _is_for_own_samples(draw: Draw, batch_size: int, devices: int) -> bool:
    """Ranks may rightly share a choice for the whole step, such as which layers to drop.

    They may also all draw for the global batch, and each keep its own part.
    """
    if draw.shape is None:
        return True
    if draw.source == "randperm" or max(draw.shape, default=1) == 1:
        return False
    if any(word in draw.source for word in _MASKS) or draw.source.endswith("_like"):
        return True
    if not batch_size:
        return len(draw.shape) > 1
    return draw.shape[0] == batch_size or (
        batch_size in draw.shape[:2] and draw.shape[0] != batch_size * devices
    )


def shared_noise(many: TrialData) -> list[Verified]:
    """Nothing where no step was watched: scalebench itself seeds a built-in model's ranks."""
    name, by_rank = "noise", [rank.all(Noise) for rank in many.ranks]
    if not all(by_rank):
        return []
    draws_any = False
    for update in zip(*by_rank, strict=False):
        users: dict[str, int] = {}
        for rank, noise in enumerate(update):
            for draw in noise.draws:
                if not _is_for_own_samples(draw, noise.batch_size, len(update)):
                    continue
                draws_any = True
                if (other := users.setdefault(draw.state, rank)) != rank:
                    return [_failed(other, rank, draw)]
    if not draws_any:
        return [Verified(name, "pass", "A step draws no mask or noise for its samples.")]
    return [Verified(name, "pass", "Each rank draws masks and noise of its own.")]


def _failed(first: int, second: int, draw: Draw) -> Verified:
    what = "dropout masks" if any(word in draw.source for word in _MASKS) else "random numbers"
    message = (
        f"In each step, ranks {first} and {second} draw the same {what} ({draw.source}), so more "
        "devices bring no new ones."
    )
    action = "Once the model is built, add the rank to that seed: torch.manual_seed(seed + rank)."
    return Verified("noise", "fail", message, "duplicate-noise", action, draw.where)

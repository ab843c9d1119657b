import dataclasses
from unittest.mock import Mock

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from scalebench import Workload
from scalebench.rank.feed import Feed

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


@dataclasses.dataclass
class Images:
    pixels: torch.Tensor


@pytest.mark.parametrize("batch_size", [2, None])
@pytest.mark.parametrize("has_accelerator", [True, False])
def test_a_dataclass_batch_is_pinned_by_the_loader(monkeypatch, batch_size, has_accelerator):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor + 1)
    loader = DataLoader(
        range(4), batch_size, collate_fn=lambda _: {"x": Images(torch.zeros(2))}, pin_memory=True
    )
    feed = Feed(loader, Workload(None, loader, None), Mock(launch=Mock(batch_size=2)))
    if has_accelerator:
        collate = feed._loader.collate_fn
        feed._loader.collate_fn = lambda samples: pin_memory(collate(samples))
    batch = next(feed)
    assert batch.samples == 2 and feed.describe().pinned
    assert batch.content["x"].pixels.tolist() == [int(has_accelerator)] * 2

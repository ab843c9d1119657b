import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from scalebench.rank import fingerprint


def taken(model, batch, autocast=False):
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = model(batch).float().sum()
    loss.backward()
    parameters = list(model.parameters())
    inputs = fingerprint.inputs_of({"x": batch})
    return fingerprint.take(parameters, inputs, loss, torch.optim.SGD(parameters))


def test_it_tells_shapes_apart_and_not_values():
    one, again = (taken(nn.Linear(2, 6, bias=False), torch.randn(5, 2)) for _ in range(2))
    other = taken(nn.Linear(3, 4, bias=False), torch.randn(5, 3))
    assert one == again and one.parameters == other.parameters == 12
    assert one.parameter_shapes_sha256 != other.parameter_shapes_sha256
    assert (one.inputs, one.precision, one.optimizer) == (("float32[5, 2]",), "fp32", "SGD")


def test_the_precision_is_the_one_that_ran_or_unknown():
    model, batch = nn.Linear(2, 2), torch.ones(1, 2, requires_grad=True)
    assert taken(model, batch, autocast=True).precision == "bf16"
    assert fingerprint.precision_of(checkpoint(model, batch, use_reentrant=True).sum()) is None
    assert fingerprint.precision_of(None) is None


def test_frozen_parameters_are_counted():
    model = torch.nn.Linear(4, 3)
    model.weight.requires_grad_(False)
    seen = fingerprint.take(list(model.parameters()), None, None, None)
    assert (seen.parameters, seen.frozen_parameters) == (15, 12)

import pytest

from scalebench.records import Layout
from scalebench.records.layouts import Seen, arrange

pytestmark = pytest.mark.quick
ALL = (0, 1, 2, 3)
PAIRS = [(0, 1), (0, 1), (2, 3), (2, 3)]


def ranks(**fields):
    """Four ranks. A list gives each its own value."""
    return [
        Seen(**{name: v[rank] if type(v) is list else v for name, v in fields.items()})
        for rank in ALL
    ]


@pytest.mark.parametrize(
    ("seen", "layout"),
    [
        (ranks(fed=list("abcd"), is_wrapped=True), Layout(data=4)),
        (ranks(fed="a", mesh_peers=ALL), Layout(data=1, tensor=4)),
        (ranks(fed=list("aabb"), mesh_peers=PAIRS, is_wrapped=True), Layout(data=2, tensor=2)),
        (
            ranks(fed=list("aabb"), activation_peers=PAIRS, sent_gradients=True),
            Layout(data=2, tensor=2),
        ),
        # Experts, or a contrastive loss, exchange the activations of different samples.
        (ranks(fed=list("abcd"), activation_peers=ALL, is_wrapped=True), Layout(data=4)),
        (
            ranks(fed=list("abcd"), drawn=list("xxyy"), pieces=2, is_wrapped=True),
            Layout(data=2, sequence=2),
        ),
        (ranks(is_later_stage=[False, True, True, True]), Layout(data=1, pipeline=4)),
        (
            ranks(fed="a", mesh_peers=PAIRS, is_later_stage=[False, False, True, True]),
            Layout(data=1, tensor=2, pipeline=2),
        ),
    ],
)
def test_each_replica_counts_its_samples_once(seen, layout):
    found = arrange(seen)
    assert (found.layout, found.fault, sum(found.sample_shares)) == (layout, None, layout.data)
    assert sum(found.token_shares) == layout.data * layout.sequence


@pytest.mark.parametrize(
    ("seen", "fault"),
    [
        (ranks(fed="a", is_wrapped=True), "duplicate-samples"),
        (ranks(fed="a", is_wrapped=True, activation_peers=ALL, ddp_peers=ALL), "duplicate-samples"),
        (ranks(fed="a", is_wrapped=True, is_constant=True), None),
        (ranks(fed=list("abcd"), weights=list("wxyz"), has_collectives=True), "not-data-parallel"),
        (ranks(fed="a", weights="w", has_collectives=True), "not-data-parallel"),
        (ranks(fed=list("abcd"), weights="w", has_collectives=True), None),
        (ranks(fed=list("abcd"), weights=list("wxyz"), sent_gradients=True), None),
    ],
)
def test_faults_of_data_parallel_jobs(seen, fault):
    assert arrange(seen)[::3] == (Layout(data=4), fault)


def test_split_layers_with_different_inputs_need_the_global_batch():
    seen = ranks(fed=list("abcd"), mesh_peers=ALL, update=8)
    assert arrange(seen).layout is None
    assert sum(arrange(seen, global_batch=8).sample_shares) == 1
    assert arrange(seen, global_batch=32)[1:] == ([1.0] * 4, [1.0] * 4, None)

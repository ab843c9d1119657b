"""`doctor`'s checks of the cards: other users, links, and whether they can be read."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import asdict

from scalebench.probes import cards, plugins
from scalebench.probes.topology import Pair, Slot
from scalebench.records import Card, Hardware
from scalebench.results import Check
from scalebench.text import humanize


def check_cards(vendor: cards.Vendor | None, slots: list[Slot]) -> Iterator[Check]:
    if vendor is None:
        needs = (f"{v.LIBRARY} ({v.start_error() or 'it lists no card'})" for v in cards.VENDORS)
        message = f"Topology, links and other users need {' or '.join(needs)}."
        yield Check("cards", "skipped", message)
        return
    if used := [slot.index for slot in slots if slot.processes]:
        fix = f"End them (`{vendor.TOOL}` lists them), or choose free cards with --device-ids."
        yield Check("other users", "warning", f"Processes are on GPU {humanize.series(used)}.", fix)
    elif all(slot.processes == 0 for slot in slots):
        yield Check("other users", "ok", "No process is on any card.")
    else:
        yield Check("other users", "skipped", f"{vendor.LIBRARY} does not list processes here.")
    yield _link_width(slots, vendor.LIBRARY)
    pairs = vendor.pairs()
    if any(pair.path for pair in pairs) or (pairs and slots[0].nvlinks):
        paths = Counter(pair.path or "an unknown path" for pair in pairs)
        message = ", ".join(f"{humanize.count(n, 'pair')} through {p}" for p, n in paths.items())
        links = min(slot.nvlinks or 0 for slot in slots)
        yield Check("topology", "ok", f"PCIe: {message}; {links or 'no'} NVLinks per card.")
    if pairs:
        yield _peer_access(pairs, vendor.LIBRARY)


def _link_width(slots: list[Slot], library: str) -> Check:
    known = [slot for slot in slots if slot.link_width and slot.max_link_width]
    if not known:
        return Check("link width", "skipped", f"{library} does not give it here.")
    narrow = [
        f"GPU {slot.index} at x{slot.link_width} of x{slot.max_link_width}"
        for slot in known
        if (slot.link_width or 0) < (slot.max_link_width or 0)
    ]
    if not narrow:
        return Check("link width", "ok", "Every card has its full PCIe width.")
    fix = "An idle card may narrow its link. If it stays so under load, use a full-width slot."
    return Check("link width", "warning", f"{humanize.series(narrow)}.", fix)


def _peer_access(pairs: list[Pair], library: str) -> Check:
    if cut := [f"{pair.first}-{pair.second}" for pair in pairs if pair.peer_access is False]:
        fix = (
            "Traffic will go through host memory. If the cards support it, turn off ACS and IOMMU."
        )
        return Check("peer access", "warning", f"None between GPUs {humanize.series(cut)}.", fix)
    if all(pair.peer_access for pair in pairs):
        return Check("peer access", "ok", "Between all pairs.")
    return Check("peer access", "skipped", f"{library} does not give it here.")


def check_telemetry(hardware: Hardware | None) -> Iterator[Check]:
    """Takes a reading of each card as a run would, and tries every plug-in."""
    for plugin in plugins.installed():
        for card in plugin.visible() or ():
            plugin.sample(card.uuid or "")
    if hardware and hardware.cards:
        yield _readings(hardware.cards)
    for failure in cards.plugin_failures():
        fix = "Mend or uninstall it. Until then its cards are measured without readings."
        yield Check("telemetry", "warning", failure, fix)


def _fields(card: Card) -> set[str]:
    source = cards.source_of(card.uuid) if card.uuid else None
    sample = source.sample(card.uuid or "") if source else None
    known = {name for name, value in asdict(sample).items() if value is not None} if sample else ()
    return set(known) - {"at_s", "uuid"}


def _readings(listed: tuple[Card, ...]) -> Check:
    fields = [_fields(card) for card in listed]
    if unread := [card.index for card, known in zip(listed, fields, strict=True) if not known]:
        message = (
            f"Nothing reads device {humanize.series(unread)}, so power and clocks are unknown."
        )
        fix = "It takes NVML, amdsmi or a telemetry plug-in that knows the card by torch's UUID."
        return Check("telemetry", "skipped", message, fix)
    return Check(
        "telemetry", "ok", f"The cards give {humanize.series(sorted(set.union(*fields)))}."
    )

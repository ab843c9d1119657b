"""`doctor`'s checks of the cards: other users, links, and whether they can be read."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import asdict

from scalebench import words
from scalebench.probes import cards, plugins
from scalebench.probes.boards import Board, Pair
from scalebench.records import Card, Hardware
from scalebench.results import Check


def check_cards(vendor: cards.Vendor | None, boards: list[Board]) -> Iterator[Check]:
    if vendor is None:
        needs = (f"{v.LIBRARY} ({v.start_error() or 'it lists no card'})" for v in cards.VENDORS)
        message = f"Topology, links and other users need {' or '.join(needs)}."
        yield Check("cards", "skipped", message)
        return
    if used := [board.index for board in boards if board.processes]:
        fix = f"End them (`{vendor.TOOL}` lists them), or choose free cards with --device-ids."
        yield Check("other users", "warning", f"Processes are on GPU {words.series(used)}.", fix)
    elif all(board.processes == 0 for board in boards):
        yield Check("other users", "ok", "No process is on any card.")
    else:
        yield Check("other users", "skipped", f"{vendor.LIBRARY} does not list processes here.")
    yield _link_width(boards, vendor.LIBRARY)
    pairs = vendor.pairs()
    if any(pair.path for pair in pairs) or (pairs and boards[0].nvlinks):
        paths = Counter(pair.path or "an unknown path" for pair in pairs)
        message = ", ".join(f"{words.count(n, 'pair')} through {p}" for p, n in paths.items())
        links = min(board.nvlinks or 0 for board in boards)
        yield Check("topology", "ok", f"PCIe: {message}; {links or 'no'} NVLinks per card.")
    if pairs:
        yield _peer_access(pairs, vendor.LIBRARY)


def _link_width(boards: list[Board], library: str) -> Check:
    known = [board for board in boards if board.link_width and board.max_link_width]
    if not known:
        return Check("link width", "skipped", f"{library} does not give it here.")
    narrow = [
        f"GPU {board.index} at x{board.link_width} of x{board.max_link_width}"
        for board in known
        if (board.link_width or 0) < (board.max_link_width or 0)
    ]
    if not narrow:
        return Check("link width", "ok", "Every card has its full PCIe width.")
    fix = "An idle card may narrow its link. If it stays so under load, use a full-width slot."
    return Check("link width", "warning", f"{words.series(narrow)}.", fix)


def _peer_access(pairs: list[Pair], library: str) -> Check:
    if cut := [f"{pair.first}-{pair.second}" for pair in pairs if pair.peer_access is False]:
        fix = (
            "Traffic will go through host memory. If the cards support it, turn off ACS and IOMMU."
        )
        return Check("peer access", "warning", f"None between GPUs {words.series(cut)}.", fix)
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
        message = f"Nothing reads device {words.series(unread)}, so power and clocks are unknown."
        fix = "It takes NVML, amdsmi or a telemetry plug-in that knows the card by torch's UUID."
        return Check("telemetry", "skipped", message, fix)
    return Check("telemetry", "ok", f"The cards give {words.series(sorted(set.union(*fields)))}.")

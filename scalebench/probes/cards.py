"""Cards of any vendor: finds the library that knows them. What none can tell is None."""

from typing import Protocol

from scalebench.probes import amd, nvidia, plugins
from scalebench.probes.topology import Pair, Slot
from scalebench.records import Card, GpuSample


class Source(Protocol):
    """Readings of a card, by the UUID that torch gives it."""

    def processes(self, uuid: str) -> int | None: ...

    def sample(self, uuid: str) -> GpuSample | None: ...


class Vendor(Source, Protocol):
    """A built-in module, which also knows how its cards are connected."""

    LIBRARY: str
    TOOL: str

    def start_error(self) -> str | None: ...

    def driver_version(self) -> str | None: ...

    def visible(self) -> list[Card] | None: ...

    def slots(self) -> list[Slot]: ...

    def pairs(self) -> list[Pair]: ...


# torch calls both vendors' cards "cuda".
VENDORS: tuple[Vendor, ...] = (nvidia, amd)


def vendor() -> Vendor | None:
    """The first whose library lists a card."""
    return next((each for each in VENDORS if each.slots()), None)


def driver_version() -> str | None:
    return next(filter(None, (each.driver_version() for each in VENDORS)), None)


def kinds() -> list[str]:
    """The kinds of device that something here can list."""
    return list(dict.fromkeys(["cuda", *(plugin.device for plugin in plugins.installed())]))


def visible(kind: str) -> list[Card] | None:
    """The cards as torch would number them; None if nothing here knows that kind."""
    found = [each.visible() for each in VENDORS] if kind == "cuda" else []
    if all(cards is None for cards in found):
        found = [plugin.visible() for plugin in plugins.installed() if plugin.device == kind]
    known = [cards for cards in found if cards is not None]
    if not known:
        return None
    return next((cards for cards in known if cards), [])


def plugged_uuid(kind: str, index: int) -> str | None:
    """A plug-in's name for a card that torch gives no UUID of its own."""
    listed = (plugin.visible() or [] for plugin in plugins.installed() if plugin.device == kind)
    return next((cards[index].uuid for cards in listed if index < len(cards)), None)


def source_of(uuid: str) -> Source | None:
    for each in VENDORS:
        if each.sample(uuid):
            return each
    for plugin in plugins.installed():
        if any(card.uuid == uuid for card in plugin.visible() or ()):
            return plugin
    return None


def plugin_failures() -> list[str]:
    """Of the plug-ins that have been asked something."""
    return [
        f"The telemetry plug-in {plugin.device} ({plugin.source}) failed: {plugin.error}."
        for plugin in plugins.installed()
        if plugin.error
    ]

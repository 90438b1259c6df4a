"""Finding plugins through the `radharm` entry-point group. A broken one costs only itself."""

from __future__ import annotations

import logging
import re
import traceback
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from radharm.errors import PluginError, nearest
from radharm.plugin import hooks

log = logging.getLogger(__name__)

# Each kind of plugin, with the classes that its plugins derive from.
KINDS = {
    "extractor": "radharm.Extractor",
    "corrector": "radharm.Corrector",
    "augmenter": "radharm.ImageAugmenter or radharm.TableAugmenter",
    "output": "radharm.Output",
}


@dataclass(frozen=True)
class Package:
    """An installed distribution."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass
class Offers:
    """What the installed packages offer of one kind, and why anything was turned down."""

    items: dict[str, Any] = field(default_factory=dict)
    packages: dict[str, Package] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    clashes: dict[str, str] = field(default_factory=dict)


@cache
def _entries() -> list[tuple[EntryPoint, Package]]:
    found = []
    for entry in entry_points(group="radharm"):
        assert entry.dist is not None
        metadata = entry.dist.metadata
        found.append((entry, Package(metadata["Name"], metadata["Version"])))
    return found


def culprit(error: BaseException) -> str | None:
    """The last place in a third party's package that the error came through, if there is one."""
    owners = {entry.module.partition(".")[0]: by for entry, by in _entries() if by.name != "radharm"}
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if package := owners.get(frame.f_globals.get("__name__", "").partition(".")[0]):
            return f"the package {package} ({frame.f_code.co_filename}, line {line})"
    return None


def explain(error: BaseException, suspect: type | None = None) -> str:
    """An unexpected error in one line, with the package that raised it, or else the suspect's."""
    place = culprit(error) or (suspect and f"the package {package_of(suspect)}")
    return f"{type(error).__name__}{f' in {place}' if place else ''}: {error}"


def _fault(package: Package, failure: str, error: BaseException) -> str:
    return f"{'A plugin' if culprit(error) else f'The package {package}'} {failure}: {explain(error)}"


@cache
def _load() -> tuple[pluggy.PluginManager, dict[str, Package], list[str]]:
    manager = pluggy.PluginManager("radharm")
    manager.add_hookspecs(hooks)
    packages, faults = {}, []
    for entry, package in _entries():
        key = f"{package.name}:{entry.name}"
        try:
            manager.register(module := entry.load(), key)
            manager.check_pending()
            if not manager.get_hookcallers(module):
                raise TypeError(f"{entry.value} has no function that is marked with @radharm.hookimpl")
            packages[key] = package
        except (Exception, SystemExit) as error:
            manager.set_blocked(key)
            faults.append(_fault(package, "failed to load", error))
    return manager, packages, faults


def _name_of(kind: str, item: Any) -> str:
    if kind == "command":
        import typer

        # Built alone first, since a signature that typer rejects would stop every command.
        (trial := typer.Typer(add_completion=False)).command()(item)
        typer.main.get_command(trial)
        return item.__name__
    if kind == "config":
        return item.__name__
    if not isinstance(item, type) or getattr(item, "kind", None) != kind:
        raise TypeError(f"{item!r} is not a subclass of {KINDS[kind]}")
    name = getattr(item, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise TypeError(f"{item.__name__}.name must be a lower-case word, not {name!r}")
    return name


@cache
def offers(kind: str) -> Offers:
    """Call one kind's hook package by package. Of two equal names, only a built-in's stays usable."""
    manager, packages, faults = _load()
    found = Offers(faults=list(faults))
    claims: dict[str, list[tuple[Package, Any]]] = {}
    for hook in getattr(manager.hook, f"radharm_{kind}s").get_hookimpls():
        package = packages[hook.plugin_name]
        try:
            named = [(_name_of(kind, item), item) for item in hook.function()]
        except (Exception, SystemExit) as error:
            found.faults.append(_fault(package, f"failed to give its {kind}s", error))
            continue
        for name, item in named:
            claims.setdefault(name, []).append((package, item))
    for name, claimants in sorted(claims.items()):
        if len(claimants) > 1:
            owners = " and ".join(str(package) for package, _ in claimants)
            claimants = [claim for claim in claimants if claim[0].name == "radharm"]
            outcome = "radharm's own is used" if claimants else "neither is used"
            found.clashes[name] = f"The {kind} name {name!r} is claimed by {owners}: {outcome}. Rename one."
        if claimants:
            found.packages[name], found.items[name] = claimants[0]
    return found


def available(kind: str) -> dict[str, Any]:
    """The usable plugin classes of a kind, by name."""
    return dict(offers(kind).items)


@cache
def lookup(kind: str, name: str) -> Any:
    """The plugin class with this name."""
    found, name = offers(kind), name.casefold()
    if name in found.items:
        if name in found.clashes:
            log.warning(found.clashes[name])
        return found.items[name]
    if name in found.clashes:
        raise PluginError(found.clashes[name])
    missing = f"No {kind} named {name!r} is installed. {nearest(name, found.items)}"
    raise PluginError("\n  ".join([missing, *found.faults]))


def package_of(plugin: type) -> Package:
    """The package that registered a plugin class or, for an unregistered one, its module's top level."""
    kind, name = getattr(plugin, "kind", None), getattr(plugin, "name", "")
    if kind in KINDS and offers(kind).items.get(name) is plugin:
        return offers(kind).packages[name]
    return Package(plugin.__module__.partition(".")[0], "(not installed as a plugin)")

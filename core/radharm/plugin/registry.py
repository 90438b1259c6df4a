"""Finding plugins through the `radharm` entry-point group. A broken one does not stop the others."""

from __future__ import annotations

import logging
import re
import traceback
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from radharm.errors import PluginError, RadharmError, nearest
from radharm.plugin import hooks

log = logging.getLogger(__name__)

# Each kind of plugin, with the classes that its plugins derive from.
KINDS = {
    "extractor": "radharm.Extractor",
    "corrector": "radharm.Corrector or radharm.ImageCorrector",
    "augmenter": "radharm.ImageAugmenter or radharm.TableAugmenter",
    "segmenter": "radharm.Segmenter",
    "output": "radharm.Output",
}

#: What a plugin's `name` must look like.
NAME = re.compile(r"[a-z][a-z0-9_-]*")


@dataclass(frozen=True)
class Package:
    """An installed distribution."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass
class Offers:
    """The plugins of one kind that the installed packages register.

    Attributes:
        items: The usable plugins, by name.
        packages: The package of each, by the plugin's name.
        faults: A message for each package that could not be loaded.
        clashes: A message for each name that several packages claim.
    """

    items: dict[str, Any] = field(default_factory=dict)
    packages: dict[str, Package] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    clashes: dict[str, str] = field(default_factory=dict)


@cache
def _entry_points() -> list[tuple[EntryPoint, Package]]:
    entries = []
    for entry in entry_points(group="radharm"):
        assert entry.dist is not None
        metadata = entry.dist.metadata
        entries.append((entry, Package(metadata["Name"], metadata["Version"])))
    return entries


def _top_level(module: str) -> str:
    return module.partition(".")[0]


def third_party_origin(error: BaseException) -> str | None:
    """The last file and line of a third party's package in the error's traceback, if there is one."""
    third_parties = {}
    for entry, package in _entry_points():
        if package.name != "radharm":
            third_parties[_top_level(entry.module)] = package
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = _top_level(frame.f_globals.get("__name__", ""))
        if module in third_parties:
            return f"the package {third_parties[module]} ({frame.f_code.co_filename}, line {line})"
    return None


def describe_failure(error: Exception) -> str:
    """Describe any error in one line, for a status or a report."""
    return str(error) if isinstance(error, RadharmError) else explain(error)


def explain(error: BaseException, plugin: type | None = None) -> str:
    """Describe an unexpected error in one line.

    The line names the third party's package that raised the error, or else the package of `plugin`.
    """
    place = third_party_origin(error)
    if place is None and plugin is not None:
        place = f"the package {package_of(plugin)}"
    if place is None:
        return f"{type(error).__name__}: {error}"
    return f"{type(error).__name__} in {place}: {error}"


def _fault(package: Package, failure: str, error: BaseException) -> str:
    """The message for a package that failed. It names the package once."""
    if third_party_origin(error):
        return f"A plugin {failure}: {explain(error)}"
    return f"The package {package} {failure}: {explain(error)}"


@cache
def _load() -> tuple[pluggy.PluginManager, dict[str, Package], list[str]]:
    """Import every entry point. Gives the manager, the package of each entry point, and the faults."""
    manager = pluggy.PluginManager("radharm")
    manager.add_hookspecs(hooks)
    packages, faults = {}, []
    for entry, package in _entry_points():
        key = f"{package.name}:{entry.name}"
        try:
            module = entry.load()
            manager.register(module, key)
            manager.check_pending()
            if not manager.get_hookcallers(module):
                raise TypeError(f"{entry.value} has no function that is marked with @radharm.hookimpl")
            packages[key] = package
        except (Exception, SystemExit) as error:
            manager.set_blocked(key)
            faults.append(_fault(package, "failed to load", error))
    return manager, packages, faults


def _name_of(kind: str, item: Any) -> str:
    """The name of something that a hook returned. Raises an error if it is no usable plugin of its kind."""
    if kind == "command":
        import typer

        # Build the command alone first, since a signature that typer rejects would stop every command.
        app = typer.Typer(add_completion=False)
        app.command()(item)
        typer.main.get_command(app)
        return item.__name__
    if kind == "config":
        return item.__name__
    if not isinstance(item, type) or getattr(item, "kind", None) != kind:
        raise TypeError(f"{item!r} is not a subclass of {KINDS[kind]}")
    name = getattr(item, "name", None)
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise TypeError(f"{item.__name__}.name must be a lower-case word, not {name!r}")
    return name


@cache
def offers(kind: str) -> Offers:
    """Collect the plugins of a kind, by calling its hook in one package after another."""
    manager, packages, faults = _load()
    result = Offers(faults=list(faults))
    claims: dict[str, list[tuple[Package, Any]]] = {}
    for hook in getattr(manager.hook, f"radharm_{kind}s").get_hookimpls():
        package = packages[hook.plugin_name]
        try:
            named = [(_name_of(kind, item), item) for item in hook.function()]
        except (Exception, SystemExit) as error:
            result.faults.append(_fault(package, f"failed to give its {kind}s", error))
            continue
        for name, item in named:
            claims.setdefault(name, []).append((package, item))
    for name, claimants in sorted(claims.items()):
        if len(claimants) > 1:
            # Of several plugins with one name, only a built-in stays usable.
            owners = " and ".join(str(package) for package, _ in claimants)
            claimants = [(package, item) for package, item in claimants if package.name == "radharm"]
            outcome = "radharm's own is used" if claimants else "neither is used"
            result.clashes[name] = f"The {kind} name {name!r} is claimed by {owners}: {outcome}. Rename one."
        if claimants:
            result.packages[name], result.items[name] = claimants[0]
    return result


def available(kind: str) -> dict[str, Any]:
    """The usable plugin classes of a kind, by name."""
    return dict(offers(kind).items)


def corrects_images(plugin: type) -> bool:
    """Whether a corrector class works on scans, and not on tables."""
    return getattr(plugin, "corrects_images", False)


def description(plugin: Any) -> str:
    """The first line of a plugin's docstring."""
    return str(plugin.__doc__ or "").strip().partition("\n")[0]


@cache
def lookup(kind: str, name: str) -> Any:
    """The plugin class with this name."""
    installed, name = offers(kind), name.casefold()
    if name in installed.items:
        if name in installed.clashes:
            log.warning(installed.clashes[name])
        return installed.items[name]
    if name in installed.clashes:
        raise PluginError(installed.clashes[name])
    missing = f"No {kind} named {name!r} is installed. {nearest(name, installed.items)}"
    raise PluginError("\n  ".join([missing, *installed.faults]))


def package_of(plugin: type) -> Package:
    """The package that registered a plugin class or, for an unregistered one, its module's top level."""
    kind, name = getattr(plugin, "kind", None), getattr(plugin, "name", "")
    if kind in KINDS and offers(kind).items.get(name) is plugin:
        return offers(kind).packages[name]
    return Package(_top_level(plugin.__module__), "(not installed as a plugin)")

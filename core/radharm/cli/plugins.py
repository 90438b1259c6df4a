"""`radharm plugins`."""

import inspect
import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from radharm.cli.terminal import PlainCommand, say, show_table
from radharm.errors import PluginError, nearest
from radharm.plugin.registry import KINDS, corrects_images, description, offers

app = typer.Typer(help="List or explain the installed plugins, or start a new one.", no_args_is_help=True)


class Kind(StrEnum):
    corrector = "corrector"
    image_corrector = "image-corrector"
    extractor = "extractor"
    augmenter = "augmenter"
    segmenter = "segmenter"
    output = "output"


@app.command("list")
def list_plugins() -> None:
    """Show every plugin with its package, and any that failed to load."""
    rows = []
    for kind in KINDS:
        for name, plugin in offers(kind).items.items():
            shown_kind = "image corrector" if corrects_images(plugin) else kind
            rows.append((shown_kind, name, offers(kind).packages[name], description(plugin)))
    show_table(["kind", "name", "package", "what it does"], rows)
    faults: dict[str, None] = {}
    for kind in (*KINDS, "command"):
        faults.update(dict.fromkeys([*offers(kind).faults, *offers(kind).clashes.values()]))
    for fault in faults:
        say(f"Error: {fault}", err=True)
    raise typer.Exit(bool(faults))


@app.command(cls=PlainCommand)
def show(name: Annotated[str, typer.Argument(help="The plugin's name, as configs `use` it.")]) -> None:
    """Show what a plugin does, its options and their defaults."""
    from radharm.plugin.step import options_schema

    installed = [item for kind in KINDS for item in offers(kind).items.items()]
    plugins = [plugin for known, plugin in installed if known == name.casefold()]
    if not plugins:
        raise PluginError(f"No plugin named {name!r} is installed. {nearest(name, dict(installed))}")
    for plugin in plugins:
        say(f"{plugin.name} ({plugin.kind})\n\n{inspect.getdoc(plugin)}\n")
        defaults = options_schema(plugin).model_construct().model_dump(mode="json", warnings=False)
        if defaults:
            say("Defaults:")
        for option, value in defaults.items():
            say(f"    {option}: {json.dumps(value)}")


@app.command(cls=PlainCommand)
def new(
    name: Annotated[str, typer.Argument(help="The plugin's name, as configs will `use` it.")],
    kind: Annotated[Kind, typer.Option(help="What the plugin does.")] = Kind.corrector,
) -> None:
    """Write an installable package with a working plugin and its tests."""
    from radharm.scaffold import new_plugin

    folder = new_plugin(name, kind.name, Path())
    say(f"Wrote {folder}. Next:\n  pip install -e './{folder}[test]'\n  pytest {folder}")

"""The command line. Commands import what they need in their bodies, so that `--help` is quick."""

import logging
import sys
import traceback
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from radharm.cli import adopt, images, plan, plugins, tables
from radharm.cli.terminal import PlainCommand, say
from radharm.errors import RadharmError
from radharm.plugin.registry import available, explain, third_party_origin
from radharm.runtime.parallel import collect_garbage_rarely, let_idle_threads_sleep
from radharm.version import __version__

_SECTIONS = {
    "Start here": "plan run demo",
    "If you have images": "inspect extract match",
    "If you have tables of features": "compare audit fit apply augment",
    "If you share a model with other sites": "describe adopt summarize",
    "If you run a DICOM node": "serve status export fetch retry dismiss backup",
}


class _Commands(TyperGroup):
    """Lists the commands by who needs them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, left))
        for title, names in {**_SECTIONS, "Plugins": " ".join(left)}.items():
            rows = [
                (name.ljust(width), left.pop(name).get_short_help_str(limit=200))
                for name in names.split()
                if name in left
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class _Stderr(logging.Handler):
    """Writes to whatever stderr is now, since a progress bar swaps it to keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), err=True)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"radharm {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show where a case or plugin fails.")] = False,
) -> None:
    """Take the scanner out of radiomic features, and show whether that worked.

    \b
      radharm plan scans/ -o study.yaml
      radharm run scans/ -c study.yaml -o results

    Exit status: 0 all done, 1 some cases or rows failed (the rest are written), 2 unusable input or config.
    """
    for name in ("radharm", "radharm_plugins"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Stderr()], False
        logger.setLevel(logging.DEBUG if debug else logging.INFO)


def build_app() -> typer.Typer:
    """Assemble the core's commands and those of plugins."""
    app = typer.Typer(
        cls=_Commands,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    built_in: list[Callable[..., None]] = [plan.plan, images.run]
    built_in += [images.extract, images.match, images.inspect]
    built_in += [tables.fit, tables.apply, adopt.adopt, tables.describe, tables.summarize]
    built_in += [tables.augment, tables.audit, tables.compare]
    for command in built_in:
        app.command(cls=PlainCommand)(command)
    reserved_names = {"plugins", *(command.__name__ for command in built_in)}
    for name, command in available("command").items():
        if name not in reserved_names:
            app.command(cls=PlainCommand)(command)
    app.add_typer(plugins.app, name="plugins")
    return app


def _show_error(error: Exception) -> None:
    if not isinstance(error, RadharmError) and third_party_origin(error):
        logging.getLogger(__name__).debug("A plugin failed.", exc_info=error)
        say(f"Error: {explain(error)}", err=True)
    elif isinstance(error, RadharmError | OSError):
        say(f"Error: {error}", err=True)
    else:
        traceback.print_exception(error)


def main() -> None:
    """Run the `radharm` command."""
    collect_garbage_rarely()
    let_idle_threads_sleep()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="radharm")
    except Exception as error:
        _show_error(error)
        # Python's own status for a crash is 1, which would tell a script that the output was written.
        sys.exit(2)

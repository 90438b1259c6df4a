"""How a command lays out its `--help`."""

from typing import Any

from typer.core import TyperCommand


class PlainCommand(TyperCommand):
    """A command whose help shows an argument as `INPUT`, without Python's type, such as `<list[Path]>`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is None:
                continue
            name, description = record
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((name.partition(" <")[0], description))
            else:
                sections["Options"].append((name, description))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

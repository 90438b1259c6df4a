"""A plan: choices with their reasons, as text for the terminal and as a commented config."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from radharm.errors import InputError
from radharm.options.yaml_file import to_yaml_line
from radharm.runtime.files import atomic
from radharm.runtime.notebook import shares_svg, summary_html

_WIDTH = 100
_HEADING = "Written by `radharm plan`. You may edit it."
_SEAL = "# Checksum, by which `radharm plan` knows an edited file and leaves it alone: "


@dataclass(frozen=True)
class Choice:
    """One decision of a plan.

    Attributes:
        reason: Why, in plain sentences.
        key: The config's top-level key. A choice without one is a remark.
        value: Plain data. Where choices share a key, their lists or mappings are joined.
        active: If false, the setting is only offered, as a comment.
    """

    reason: str
    key: str = ""
    value: Any = None
    active: bool = True


@dataclass(frozen=True, repr=False)
class Plan:
    """The result of `plan`. Print it to read it, and give its `config` to `run` or `fit`.

    Attributes:
        found: What the data holds and what differs in it, a line for each subject.
        choices: What is proposed, each with its `reason`, `key` and `value`.
        lost: The patients who will get no harmonized row, each with the reason.
        tables: The feature tables that the config is for. A plan for images has none.
        lacks_masks: Whether no scan has a mask, so that `run` could measure nothing.
        counts: For each thing that differs, how many scans or rows have each value. A notebook draws them.
    """

    found: Sequence[str]
    choices: Sequence[Choice]
    lost: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Path] = ()
    lacks_masks: bool = False
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @property
    def config(self) -> dict[str, Any]:
        """The proposed config, as a mapping."""
        config: dict[str, Any] = {}
        for choice in self.choices:
            if choice.key and choice.active:
                earlier = config.get(choice.key)
                if earlier is None:
                    config[choice.key] = choice.value
                elif isinstance(earlier, list):
                    config[choice.key] = earlier + choice.value
                else:
                    config[choice.key] = earlier | choice.value
        return config

    def __repr__(self) -> str:
        lines = ["Found"]
        for line in self.found:
            lines += _wrapped(line, "  ", "    ")
        lines += ["", "Proposed"]
        for choice in self.choices:
            lines += _wrapped(choice.reason, "  - ", "    ")
        if self.lost:
            lines += ["", "Patients without a harmonized row"]
            for line in self._losses():
                lines += _wrapped(line, "  - ", "    ")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        caption = f"What differs, with the number of {'rows' if self.tables else 'scans'}."
        # The figure shows what was found, so that is folded away.
        found, _, proposed = repr(self).partition("\n\n")
        return summary_html(
            "radharm plan", f"{proposed}\n\n{found}", shares_svg(self.counts), caption, shown=12
        )

    def to_yaml(self) -> str:
        """The config as YAML, with the reason above each choice."""
        lines = _comment(_HEADING)
        keys = [choice.key for choice in self.choices]
        for position, key in enumerate(keys):
            if not key:
                lines += ["", *_comment(self.choices[position].reason)]
            elif key not in keys[:position]:
                lines += ["", *_section(key, [choice for choice in self.choices if choice.key == key])]
        for line in self._losses():
            lines += ["", *_comment(f"No harmonized row for {line}")]
        return _sealed("\n".join(lines) + "\n\n")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the config to a YAML file.

        Args:
            path: A new file, or one that `plan` wrote and nobody has edited.

        Raises:
            InputError: The file holds anything else.
        """
        refuse_edited(Path(path))
        with atomic(Path(path)) as draft:
            draft.write_text(self.to_yaml(), encoding="utf-8")

    def _losses(self) -> list[str]:
        """A line for each reason, with all its patients."""
        patients: dict[str, list[str]] = {}
        for patient, reason in self.lost.items():
            patients.setdefault(reason, []).append(patient or "(no ID)")
        return [f"{', '.join(names)}: {reason}" for reason, names in patients.items()]


def refuse_edited(path: Path) -> None:
    """Raise an `InputError` if the file holds anything but an unedited plan."""
    if not path.is_file():
        return
    text = path.read_text(encoding="utf-8", errors="replace")
    if text and text != _sealed(text.rpartition(_SEAL)[0]):
        raise InputError(
            f"{path} was edited, or not written by `radharm plan`, so it is kept. "
            "Give the output another name, or delete the file."
        )


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:12]}\n"


def _section(key: str, choices: Sequence[Choice]) -> list[str]:
    """The lines of one top-level key. Removing the `# ` before an offered setting switches it on."""
    first, *others = choices
    if not others and not _has_parts(first.value):
        return [*_comment(first.reason), f"{'' if first.active else '# '}{key}: {to_yaml_line(first.value)}"]
    lines = [f"{key}:"]
    for choice in choices:
        if isinstance(choice.value, Mapping):
            items = [f"{to_yaml_line(name)}: {to_yaml_line(part)}" for name, part in choice.value.items()]
        else:
            items = [f"- {to_yaml_line(part)}" for part in choice.value]
        lines += _comment(choice.reason, "  ")
        lines += [f"  {'' if choice.active else '# '}{item}" for item in items]
    return lines


def _has_parts(value: Any) -> bool:
    """Whether a value is best written with a line for each of its entries."""
    if isinstance(value, list):
        return any(isinstance(part, Mapping) for part in value)
    return isinstance(value, Mapping) and bool(value)


def _comment(text: str, indent: str = "") -> list[str]:
    return _wrapped(text, f"{indent}# ", f"{indent}# ")


def _wrapped(text: str, first: str, later: str) -> list[str]:
    """Wrap text. A line break in a user's label must not end a comment, so none is kept."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        printable, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )

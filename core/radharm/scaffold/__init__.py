"""Writing a new plugin package that installs, works and passes its tests."""

import re
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template

from radharm.errors import InputError
from radharm.plugin.registry import offers

KINDS = ("corrector", "image_corrector", "extractor", "augmenter", "segmenter", "output")
_LONGEST_NAME = 40
# radharm's own modules, `compare`'s word for no correction, and words that YAML does not read as text.
_RESERVED = {"radharm", "plugins", "daemon", "none", "null", "true", "false", "yes", "no", "on", "off"}


def new_plugin(name: str, kind: str = "corrector", folder: str | PathLike[str] = ".") -> Path:
    """Write the package `radharm-NAME` to the new folder `folder/NAME`, and return that."""
    if kind not in KINDS:
        raise InputError(f"A plugin's kind is one of {', '.join(KINDS)}, not {kind!r}.")
    # Image correctors share their hook and their names with the other correctors.
    hook = "corrector" if kind == "image_corrector" else kind
    use = _name_in_configs(name, hook)
    words = re.split("[-_]", use)
    module = "_".join(["radharm", *words])
    placeholders = {
        "name": use,
        "kind": kind,
        "kind_in_words": kind.replace("_", " "),
        "hook": hook,
        "module": module,
        "package": module.replace("_", "-"),
        "class": "".join(map(str.capitalize, [*words, *kind.split("_")])),
    }
    layout = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{module}/__init__.py": "hook.py",
        f"src/{module}/{kind}.py": f"{kind}/plugin.py",
        f"tests/test_{kind}.py": f"{kind}/test.py",
    }
    root = Path(folder, name)
    try:
        root.mkdir(parents=True)
        for target, source in layout.items():
            template = files(__name__).joinpath(f"templates/{source}.template").read_text(encoding="utf-8")
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            (root / target).write_text(Template(template).substitute(placeholders), encoding="utf-8")
    except FileExistsError as error:
        raise InputError(f"{root} exists already. Choose another name, or move it away.") from error
    except OSError as error:
        raise InputError(f"{root}: {error.strerror}.") from error
    return root


def _name_in_configs(name: str, kind: str) -> str:
    """The name that configs will `use`, such as `fancy` for `Radharm-Fancy`. It must be valid and free."""
    use = re.sub("^radharm[-_]", "", name.lower())
    is_words = name.isascii() and re.fullmatch("[a-z][a-z0-9]*([-_][a-z0-9]+)*", use)
    if not is_words or len(use) > _LONGEST_NAME:
        raise InputError(
            f"{name!r} cannot name a plugin. Use up to {_LONGEST_NAME} letters and digits, a letter first, "
            "with - or _ between words."
        )
    if use in _RESERVED:
        raise InputError(f"The name {use!r} is reserved. Choose another.")
    owner = offers(kind).packages.get(use)
    if owner:
        raise InputError(f"The package {owner} has the {kind} {use!r} already. Choose another name.")
    return use

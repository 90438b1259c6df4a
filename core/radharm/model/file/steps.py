"""A fitted plugin as an entry of a model file, without a machine's folders or patients' IDs."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

from radharm.data.columns import patient_columns
from radharm.errors import InputError, PluginError, listed
from radharm.model.file import archive as file
from radharm.options.roles import Role, options_with_role
from radharm.options.section import with_changed_paths
from radharm.plugin.registry import lookup, package_of
from radharm.plugin.state import NewerStateError, StateError, restore_state, state_versions, stored_state
from radharm.plugin.step import options_schema

_NOT_STORED = "(an ID that the model file does not hold)"


def step_content(step: Any) -> dict[str, Any]:
    """A fitted step's name, options and state, which are all that its results depend on."""
    try:
        _refuse_unstored_attributes(step)
        state = stored_state(step)
        file.pack(state)
    except (StateError, TypeError) as error:
        raise PluginError(
            f"The {step.kind} {step.name!r} of the package {package_of(type(step))} keeps state that a model "
            f"file cannot hold: {error}."
        ) from error
    return {"use": step.name, "options": stored_options(step), "state": state}


def stored_options(step: Any) -> dict[str, Any]:
    """A step's options as JSON values, without folders or IDs."""
    checked = options_schema(type(step)).model_validate(step.options())
    return checked.model_copy(update=_options_to_store(step, dict(checked))).model_dump(mode="json")


def store_step(step: Any) -> dict[str, Any]:
    """A fitted step as a model file holds it: its content, and which code made it."""
    package = package_of(type(step))
    return {
        "package": package.name,
        "version": package.version,
        "state_versions": state_versions(type(step)),
        **step_content(step),
    }


def restore_step(saved: dict[str, Any], path: Path, whole_paths: bool) -> Any:
    """Make a fitted step from what `store_step` gave. `path` names the model file in errors."""
    needs = f"{path} needs the corrector {saved['use']!r}"
    try:
        plugin = lookup("corrector", saved["use"])
    except PluginError as error:
        raise PluginError(
            f"{needs}. Install the package {saved['package']} "
            f"(the fit used version {saved['version']}). {error}"
        ) from error
    came_from_a_package = saved["version"][:1].isdigit()
    if came_from_a_package and package_of(plugin).name != saved["package"]:
        raise PluginError(
            f"{needs} of the package {saved['package']}, and the installed one is from {package_of(plugin)}."
        )

    options = dict(options_schema(plugin).model_validate(saved["options"]))
    if not whole_paths:
        # Whatever the model file says, it can only point to a file beside itself.
        options = with_changed_paths(options, lambda named: path.absolute().parent / file_name(named))
    step = plugin(**options)
    try:
        restore_state(step, saved["state"], saved.get("state_versions", {}))
    except NewerStateError as error:
        raise InputError(f"{path}: {error}. Upgrade the package {saved['package']}.") from error
    except StateError as error:
        raise InputError(
            f"{path}: the model file is damaged, or its corrector {saved['use']!r} has changed without an "
            f"`upgrade_state` ({error})."
        ) from error
    return step


def _refuse_unstored_attributes(step: Any) -> None:
    options = step.options()
    unstored = [name for name in vars(step) if name == name.strip("_") and name not in options]
    if unstored:
        raise StateError(f"the name of {listed(unstored)} must end in `_`")


def file_name(path: str | PathLike[str]) -> str:
    """The last part of a path, whether it was written on Windows or elsewhere."""
    return PureWindowsPath(path).name


def _options_to_store(step: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A fitted step's options, with files by their names alone, and without the IDs that `fit_on` chose."""
    stored = with_changed_paths(options, lambda path: Path(file_name(path)))
    for option in options_with_role(type(step), Role.FIT_ON):
        chosen = stored[option] or {}
        for column in {*patient_columns(chosen), *step.role_columns(Role.SUBJECT)} & chosen.keys():
            chosen[column] = [_NOT_STORED]
    return stored


def reason_to_store(error: Exception, tables: Iterable[Path]) -> str:
    """Why a fit failed. What is wrong in another table is not told, since that may name its patients."""
    for path in tables:
        if str(path) in str(error):
            return f"{path.name} could not be used."
    return str(error)

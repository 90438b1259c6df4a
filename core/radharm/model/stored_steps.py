"""A fitted plugin of any kind as an entry of a model file, and back."""

from pathlib import Path
from typing import Any

from radharm.errors import InputError, PluginError, listed
from radharm.model import file
from radharm.model.privacy import file_name, options_to_store
from radharm.options.section import with_changed_paths
from radharm.plugin.registry import lookup, package_of
from radharm.plugin.state import NewerStateError, StateError, restore_state, state_versions, stored_state
from radharm.plugin.step import options_schema


def step_content(step: Any) -> dict[str, Any]:
    """A fitted step's name, options and state, which are all that its results depend on."""
    checked = options_schema(type(step)).model_validate(step.options())
    options = checked.model_copy(update=options_to_store(step, dict(checked))).model_dump(mode="json")
    try:
        _refuse_unstored_attributes(step)
        state = stored_state(step)
        file.pack(state)
    except (StateError, TypeError) as error:
        raise PluginError(
            f"The {step.kind} {step.name!r} of the package {package_of(type(step))} keeps state that a model "
            f"file cannot hold: {error}."
        ) from error
    return {"use": step.name, "options": options, "state": state}


def store_step(step: Any) -> dict[str, Any]:
    """A fitted step as a model file holds it: its content, and which code made it."""
    package = package_of(type(step))
    return {
        "package": package.name,
        "version": package.version,
        "state_versions": state_versions(type(step)),
        **step_content(step),
    }


def restore_step(kind: str, saved: dict[str, Any], path: Path, format_version: int) -> Any:
    """Make a fitted step from what `store_step` gave. `path` names the model file in errors."""
    needs = f"{path} needs the {kind} {saved['use']!r}"
    try:
        plugin = lookup(kind, saved["use"])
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
    if format_version > 1:
        # Whatever the model file says, it can only point to a file beside itself.
        options = with_changed_paths(options, lambda named: path.absolute().parent / file_name(named))
    step = plugin(**options)
    try:
        restore_state(step, saved["state"], saved.get("state_versions", {}))
    except NewerStateError as error:
        raise InputError(f"{path}: {error}. Upgrade the package {saved['package']}.") from error
    except StateError as error:
        raise InputError(
            f"{path}: the model file is damaged, or its {kind} {saved['use']!r} has changed without an "
            f"`upgrade_state` ({error})."
        ) from error
    return step


def _refuse_unstored_attributes(step: Any) -> None:
    options = step.options()
    unstored = [name for name in vars(step) if name == name.strip("_") and name not in options]
    if unstored:
        raise StateError(f"the name of {listed(unstored)} must end in `_`")

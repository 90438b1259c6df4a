"""What `radharm describe` says of a model: what it does, and what a user must bring."""

from radharm.data.columns import DRAWN, SOURCE_TABLE
from radharm.errors import from_to, listed
from radharm.model.model import Model, titled
from radharm.model.reading import describe_join
from radharm.model.scope.protocols import merged_protocols
from radharm.options.yaml_file import to_yaml


def full_description(model: Model) -> str:
    """Describe a model's corrections, the input that it needs, its scanners, and its rules for extraction."""
    sections = {
        "Corrections": model.describe().splitlines(),
        "Needs": _needs(model),
        "Fitted on these scanners and protocols, whatever their case and spacing": _protocols(model),
        "Measures scans with these config keys, unless your config sets them": _rules(model),
    }
    lines = [f"Model {model.id}"]
    for title, section in sections.items():
        if section:
            lines += ["", f"{title}:", *(f"  {line}" for line in section)]
    return "\n".join(lines)


def _needs(model: Model) -> list[str]:
    lines = []
    if model.images:
        lines.append("scans, since it corrects images before extraction")
    elif model.builds_on:
        lines.append(f"the output of model {model.builds_on}")
    segmenters = [origin for origin in model.roi_origins if origin != DRAWN]
    if segmenters:
        lines.append(f"masks, or a config with `segmenters`: the model does not hold {', '.join(segmenters)}")
    if model.features:
        lines.append(f"{len(model.features)} features: {listed(model.features, 3)}")
    columns = dict.fromkeys([*model.images.columns_needed(), *model.columns_needed()])
    if columns:
        lines.append(f"the columns: {', '.join(columns)}")
    if SOURCE_TABLE in columns:
        lines.append(f"{SOURCE_TABLE} is the file's name, unless the table or `--source-table` gives another")
    for join in model.reading["join"] if columns else ():
        lines.append(f"for columns that the input lacks, a table like the fit's: {describe_join(join)}")
    for name, chain in model.chains.items():
        lines += [f"{titled(name)}extraction settings: {settings}" for settings in chain.extraction.values()]
    return lines


def _protocols(model: Model) -> list[str]:
    lines = []
    for name, chain in model.chains.items():
        protocols = chain.protocols
        for adoption in chain.adoptions:
            protocols = merged_protocols(protocols, adoption.protocols)
        for column, seen in protocols.items():
            values = listed(seen["labels"], 10) if "labels" in seen else from_to(seen["numbers"])
            lines.append(f"{titled(name)}{column}: {values}")
    return lines


def _rules(model: Model) -> list[str]:
    if not model.rules:
        return ["none are stored, so the defaults apply"]
    return to_yaml(model.rules).splitlines()

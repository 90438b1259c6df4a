"""Option roles: how a plugin tells radharm what one of its options means."""

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import PositiveInt

from radharm.options.batch import Batch
from radharm.options.section import Names, as_list


class Role(Enum):
    """What an option means to radharm. Write it into the option's type: `Annotated[TYPE, Role.NAME]`.

    `compare` fills in the options for the batch, predictors, covariates and subject. Columns of labels are
    read as text, so that the software version `5.10` does not become `5.1`.

    Attributes:
        BATCH: The columns whose combination is a row's batch.
        PREDICTORS: The scan parameters whose effect is removed, as numbers or labels.
        COVARIATES: The columns whose effect is kept, such as age.
        CATEGORICAL: The covariates or predictors that are labels, although they look like numbers.
        SUBJECT: The columns that say which rows show the same patient or phantom insert.
        PROTOCOL: The columns whose labels must be equal for rows to be compared.
        EXPOSURE: The column with the exposure.
        FIT_ON: A mapping from columns to the labels of the rows to learn from.
        REFERENCE: The batch or setting that the others are corrected towards.
        FEATURES: Patterns of the columns to correct.
        EXCLUDE: Patterns of the columns to leave as they are.
        MASK_LABEL: For an extractor, the one label of a mask file to read.
        PARAMETERS: For an extractor, settings that name no file and no command, so that a model may carry
            them. If the value is a `Path`, the model carries that YAML file's content in its place.

    Example:
        >>> from typing import Annotated
        >>> from radharm import Corrector
        >>> from radharm.toolkit import Names, Role
        >>> class Mine(Corrector):
        ...     keep: Annotated[Names, Role.COVARIATES] = ()
        >>> Mine(keep=["age", "sex"]).role_columns(Role.COVARIATES)
        ['age', 'sex']
    """

    BATCH = "batch"
    PREDICTORS = "predictors"
    COVARIATES = "covariates"
    CATEGORICAL = "categorical"
    SUBJECT = "subject"
    PROTOCOL = "protocol"
    EXPOSURE = "exposure"
    FIT_ON = "fit_on"
    REFERENCE = "reference"
    FEATURES = "features"
    EXCLUDE = "exclude"
    MASK_LABEL = "mask_label"
    PARAMETERS = "parameters"


BatchOption = Annotated[Batch, Role.BATCH]
PredictorsOption = Annotated[Batch, Role.PREDICTORS]
CovariatesOption = Annotated[Names, Role.COVARIATES]
CategoricalOption = Annotated[Names, Role.CATEGORICAL]
SubjectOption = Annotated[Names | None, Role.SUBJECT]
ReferenceOption = Annotated[str | None, Role.REFERENCE]
MaskLabelOption = Annotated[PositiveInt | None, Role.MASK_LABEL]

#: The roles whose columns hold labels, even where the cells look like numbers.
LABEL_ROLES = (Role.BATCH, Role.CATEGORICAL, Role.PROTOCOL, Role.SUBJECT, Role.FIT_ON)

#: The manual lets a corrector leave these roles undeclared, if the option has the role's name and holds text.
IMPLIED_ROLES = {role.value: role for role in (Role.BATCH, Role.PREDICTORS, Role.COVARIATES, Role.SUBJECT)}


@cache
def option_roles(plugin: type) -> dict[str, Role]:
    """The role of each option of a plugin class that has one, by the option's name.

    A subclass that declares an option again keeps the role that the base class gave it.
    """
    roles = {}
    if getattr(plugin, "kind", None) == "corrector":
        for name, hint in get_type_hints(plugin).items():
            if name in IMPLIED_ROLES and _holds_text(hint):
                roles[name] = IMPLIED_ROLES[name]
    for base in reversed(plugin.__mro__):
        for name, hint in get_type_hints(base, include_extras=True).items():
            declared = _declared_role(hint)
            if declared is not None:
                roles[name] = declared
    return roles


def options_with_role(plugin: type, *roles: Role) -> list[str]:
    """The names of a plugin class's options that have one of these roles, in the order of the roles."""
    names = []
    for role in roles:
        names += [name for name, declared in option_roles(plugin).items() if declared is role]
    return names


def role_values(plugin: type, options: Mapping[str, Any], roles: Sequence[Role]) -> list[Any]:
    """The values of the options with these roles, as one flat list."""
    values = []
    for name in options_with_role(plugin, *roles):
        value = options[name]
        if option_roles(plugin)[name] is Role.FIT_ON:
            values += list(value or ())
        else:
            values += as_list(value) or ()
    return values


def column_names(values: Sequence[Any]) -> list[str]:
    """The columns that option values name, each once. A value is a name or `{column: NAME, edges: [...]}`."""
    names = []
    for value in values:
        names.append(value["column"] if isinstance(value, Mapping) else value)
    return list(dict.fromkeys(names))


def _declared_role(hint: Any) -> Role | None:
    if isinstance(hint, Role):
        return hint
    if get_origin(hint) in (Annotated, Union, UnionType):
        # The last role counts, as in `Annotated[BatchOption, Role.PREDICTORS]`.
        for part in reversed(get_args(hint)):
            role = _declared_role(part)
            if role is not None:
                return role
    return None


def _holds_text(hint: Any) -> bool:
    if hint in (str, list, tuple, Sequence):
        return True
    return any(_holds_text(part) for part in get_args(hint))

"""The config's `evaluate` section, which `audit` and `compare` read."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from radharm.options.batch import Batch
from radharm.options.section import Names, OneOrMore, Section

ModelName = Literal["lasso", "forest", "boosting", "cox"]


class Survival(Section):
    """The columns of a time-to-event outcome. `event` is 1 where it was seen and 0 where censored."""

    time: str
    event: str


class Evaluate(Section):
    """Which columns stand for the scanner and for biology, and which methods and models to try how often."""

    batch: Batch | None = None
    parameters: Names = ()
    subject: str | None = None
    target: str | None = None
    survival: Survival | None = None
    methods: Names | None = None
    models: Annotated[list[ModelName], OneOrMore] | None = Field(default=None, min_length=1)
    split: Literal["subject", "batch"] = "subject"
    adopt_from: int = Field(default=20, ge=5)
    repeats: int = Field(default=20, ge=2, le=10_000)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.target is not None and self.survival is not None:
            raise ValueError("give either `target` or `survival`, not both")
        return self

"""The pydantic base classes of the config's sections, and of what stored files say."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """A frozen model that refuses unknown keys and values of the wrong type.

    Strict mode takes JSON arrays only as `list`, so fields never use `tuple`.
    """

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
        # Each command uses only a few of the classes, and building them all would slow its start.
        defer_build=True,
    )


class LenientModel(StrictModel):
    """A model of a file that a program wrote. It ignores unknown keys, and converts types."""

    model_config = ConfigDict(strict=False, extra="ignore")

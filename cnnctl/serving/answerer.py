"""What the server needs of a model."""

from typing import Any, NamedTuple, Protocol

from cnnctl.core.reporter import Reporter
from cnnctl.data.stream import Batch
from cnnctl.inference.spec import ModelSpec
from cnnctl.serving.bodies import Upload
from cnnctl.serving.samples import SampleReader

Row = dict[str, Any]
"""One input's answer, with the columns of `predict` as keys."""


class Options(NamedTuple):
    """What a request asks for in its query."""

    probabilities: bool = False
    explain: bool = False
    label: str | None = None
    """The class or target that a heat map speaks for."""


class Answerer(Protocol):
    """Any thread may call it."""

    name: str
    spec: ModelSpec
    reader: SampleReader
    most_rows: int
    """Of one batch."""
    why_no_explanation: str | None

    def columns(self, probabilities: bool) -> list[str]: ...

    def answer(self, batch: Batch, probabilities: bool) -> list[Row]: ...

    def answer_alone(self, upload: Upload, options: Options, reporter: Reporter) -> Row:
        """For a picture whose answer has a picture in it: a mask, or an explanation."""
        ...

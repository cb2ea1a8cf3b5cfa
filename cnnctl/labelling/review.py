"""What `audit` finds in a config's data, as the start of a review of its labels."""

from typing import NamedTuple

from cnnctl.auditing.dataset import load_for_audit
from cnnctl.auditing.features import describe
from cnnctl.auditing.findings import POSSIBLE, examine
from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigSource
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.data.tables.csv_writer import without_formula
from cnnctl.labelling.label_file import LabelFile, Rows

ONLY_PICTURES = "label reviews only picture files with one class each; audit takes any data"


class Doubt(NamedTuple):
    """A label that may be wrong, a better one, and the chance that it is wrong."""

    label: str
    suggested: str
    chance: float

    @property
    def is_possible(self) -> bool:
        """Whether `audit` calls the label likely or possibly wrong."""
        return self.chance >= POSSIBLE


class Review(NamedTuple):
    """A config's pictures by their names in the file of labels, and the doubtful ones."""

    pictures: list[str]
    suspects: dict[str, Doubt]
    """The likeliest wrong come first."""
    copies: list[list[str]]
    """Sets of copies. Those whose labels differ come first."""


def review(source: ConfigSource, file: LabelFile, backend: Backend, reporter: Reporter) -> Review:
    """Audit a config, and copy its labels to the file if that has none yet."""
    config = source.config
    with source.blamed():
        if config.data is None:
            raise InputError('is missing; add {"train": PATH} to say what to review', place="data")
        data = load_for_audit(config, config.data, reporter)
        if not data.can_be_relabelled:
            raise InputError(ONLY_PICTURES, place="data")
    cache = cache_folder(config.data.cache)
    description = describe(data, config.network.pretrained, backend, cache, reporter)
    findings = examine(data, description, reporter)
    names = file.names_of(map(data.name, range(len(data))))
    has_groups = bool(config.data.train.group or config.data.train.group_pattern)
    rows: Rows = {}
    for index, name in enumerate(names):
        rows[name] = {"image": name, "label": without_formula(str(data.label(index)))}
        if has_groups:
            rows[name]["group"] = f"group {data.group_ids[index]}"
        if len(data.splits) > 1:
            rows[name]["split"] = data.split_names[index]
    if not file.rows:
        file.write(rows)
    elif file.rows.keys().isdisjoint(rows):
        message = "has the path of none of the config's pictures; name another file with -o"
        raise InputError(message, file=file.path)
    suspects = {
        names[index]: Doubt(str(data.label(index)), suggested, chance)
        for index, suggested, chance in findings.suspects
    }
    return Review(names, suspects, [[names[at] for at in each.samples] for each in findings.copies])

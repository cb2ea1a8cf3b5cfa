"""`audit`: what is wrong with a config's data, as a page and a table. It changes none of it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike, optional_path
from cnnctl.api.warner import Warner
from cnnctl.auditing.findings import Findings, examine
from cnnctl.auditing.frozen import Freezer
from cnnctl.auditing.labels import LIKELY, POSSIBLE
from cnnctl.auditing.page import write_audit_page
from cnnctl.auditing.samples import load_samples
from cnnctl.auditing.wording import format_label
from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigLike, ConfigSource, read_config
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder, make_folder
from cnnctl.core.outputs import record_output, require_replaceable, write_output
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig
from cnnctl.data.tables.csv_writer import safe_cells
from cnnctl.reporting.paths import path_shortener
from cnnctl.reporting.run import named_paths

AUDITS, PAGE, TABLE = "audits", "audit.html", "audit.csv"
COLUMNS = ("finding", "input", "part", "label", "suggested", "chance", "set", "reason")


def audit(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    overrides: Sequence[str] = (),
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Find wrong labels, copies, and unreadable, blank or odd samples in a config's data.

    Writes a page and a table into `out`, and returns what `cnnctl audit --json` prints.
    """
    source = read_config(config, overrides)
    return run_audit(source, optional_path(out), open_backend(backend, threads), Warner())


def run_audit(
    source: ConfigSource, out: Path | None, backend: Backend, reporter: Reporter
) -> dict[str, Any]:
    config = source.config
    with source.blamed():
        if config.data is None:
            raise InputError('is missing; add {"train": PATH} to say what to audit', place="data")
        folder = _choose_folder(out, source.name, config.data)
        samples = load_samples(config, config.data, reporter)
    make_folder(folder)
    freezer = Freezer(backend, cache_folder(config.data.cache), reporter)
    found = examine(samples, config.network.pretrained, freezer)
    result = found.written() | {"page": str(folder / PAGE), "table": str(folder / TABLE)}
    require_replaceable(folder / PAGE)
    write_audit_page(folder / PAGE, source.name, found, result, path_shortener(named_paths(config)))
    record_output(folder / PAGE)
    lines = (",".join(safe_cells(list(row))) + "\n" for row in (COLUMNS, *_rows(found)))
    with write_output(folder / TABLE, or_beside=True) as file:
        file.write("".join(lines).encode(errors="surrogateescape"))
    return result


def _choose_folder(out: Path | None, name: str, data: DataConfig) -> Path:
    """Never within the data, where a later run would take it for a class or for labels."""
    named = list(map(Path, data.paths))

    def data_at(folder: Path) -> Path | None:
        return next(filter((folder / TABLE).resolve().is_relative_to, named), None)

    if out is None:
        choices = [place / AUDITS / name for place in (Path(), *Path.cwd().parents)]
        out = next((each for each in choices if not data_at(each)), choices[0])
    if inside := data_at(out):
        raise InputError(f"would write into the data, {inside}; name another folder", place="-o")
    for file in (TABLE, PAGE):
        require_replaceable(out / file)
    return out


def _rows(found: Findings) -> Iterator[tuple[str, ...]]:
    samples = found.samples

    def row(finding: str, number: int, **cells: str) -> tuple[str, ...]:
        cells |= {"finding": finding, "input": samples.name(number), "part": samples.roles[number]}
        cells["label"] = format_label(found.label(number), samples.form.targets.outputs)
        return tuple(cells.get(column, "") for column in COLUMNS)

    for number, suggested, chance in found.suspects:
        if chance >= POSSIBLE:
            finding = f"{'likely' if chance > LIKELY else 'possibly'} wrong label"
            suggested = format_label(suggested, samples.form.targets.outputs)
            yield row(finding, number, suggested=suggested, chance=f"{chance:.4f}")
    kinds = {
        "different labels": {each[0] for each in found.conflicts},
        "across parts": {each[0] for each in found.crossing},
    }
    for index, numbers in enumerate(found.copies, 1):
        reason = "; ".join(kind for kind, firsts in kinds.items() if numbers[0] in firsts)
        yield from (row("copy", number, set=str(index), reason=reason) for number in numbers)
    for path, fault in samples.unreadable.items():
        cells = {"finding": "unreadable", "input": path, "reason": fault}
        yield tuple(cells.get(column, "") for column in COLUMNS)
    yield from (row("blank", number) for number in found.blank)
    yield from (row("odd", number, reason=reason) for number, reason in found.odd)

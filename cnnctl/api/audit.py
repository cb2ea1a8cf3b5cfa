"""`audit` writes what is wrong with a config's data to a page and a table, and changes no data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cnnctl.api.api import open_backend
from cnnctl.api.loaded_model import PathLike, optional_path
from cnnctl.api.warner import Warner
from cnnctl.auditing.dataset import load_for_audit
from cnnctl.auditing.features import describe
from cnnctl.auditing.findings import examine
from cnnctl.auditing.page import write_audit_page
from cnnctl.auditing.summary import table_rows
from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigLike, ConfigSource, read_config
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder, make_folder
from cnnctl.core.outputs import record_output, require_replaceable, write_output
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import quoted
from cnnctl.data.config import DataConfig
from cnnctl.data.tables.csv_writer import safe_cells
from cnnctl.reporting.page import path_shortener
from cnnctl.reporting.run import named_paths

DEFAULT_FOLDER = "audits"
PAGE = "audit.html"
TABLE = "audit.csv"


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
    """Audit a config that has been read. `blamed` adds its file and line to any error."""
    config = source.config
    with source.blamed():
        if config.data is None:
            raise InputError('is missing; add {"train": PATH} to say what to audit', place="data")
        folder = _choose_folder(out, source.name, config.data)
        data = load_for_audit(config, config.data, reporter)
    make_folder(folder)
    cache = cache_folder(config.data.cache)
    description = describe(data, config.network.pretrained, backend, cache, reporter)
    findings = examine(data, description, reporter)
    result = findings.as_json() | {"page": str(folder / PAGE), "table": str(folder / TABLE)}
    can_be_reviewed = data.can_be_relabelled and source.origins.file
    result["review"] = (
        f"cnnctl label {quoted(str(source.origins.file))}" if can_be_reviewed else None
    )
    require_replaceable(folder / PAGE)
    files = (
        [*map(data.name, range(len(data))), *data.unreadable] if data.preprocessing.resize else []
    )
    shorten = path_shortener(named_paths(config), files)
    write_audit_page(folder / PAGE, source.name, findings, result, shorten)
    record_output(folder / PAGE)
    lines = (",".join(safe_cells(row)) + "\n" for row in table_rows(findings))
    with write_output(folder / TABLE, or_beside=True) as file:
        file.write("".join(lines).encode(errors="surrogateescape"))
    return result


def _choose_folder(out: Path | None, name: str, data: DataConfig) -> Path:
    """Return a folder outside the data, inside which it could later be taken for a class."""
    named = list(map(Path, data.paths))

    def data_at(folder: Path) -> Path | None:
        return next(filter((folder / TABLE).resolve().is_relative_to, named), None)

    if out is None:
        choices = [place / DEFAULT_FOLDER / name for place in (Path(), *Path.cwd().parents)]
        out = next((each for each in choices if not data_at(each)), choices[0])
    if inside := data_at(out):
        raise InputError(f"would write into the data, {inside}; name another folder", place="-o")
    for file in (TABLE, PAGE):
        require_replaceable(out / file)
    return out

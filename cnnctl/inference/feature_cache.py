"""A disk cache of a frozen backbone's features, so that it runs once for each sample.

Features are often joined from pieces, such as the pooled outputs of several stages. An entry is a
zip of arrays, whose checksums show damage: the samples' hashes, and each piece under a hash of the
layers and weights that make it. So a network finds what it needs even if it uses only some of an
entry's pieces or samples, or those of several entries.
"""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.core.version import VERSION
from cnnctl.data.disk_cache import DiskCache, digest, mark_used, remove_entry
from cnnctl.data.store import positions_in
from cnnctl.inference.spec import Model
from cnnctl.network.graph import Value
from cnnctl.network.network import Network

SUFFIX = ".features"
MAX_BYTES = 4 << 30
"""The most that all entries together may take."""
MAX_SCATTERED = 8
"""Once one set of samples is spread over this many entries, they are merged into one."""
WIRING = {"name", "source", "others"}
"""A layer's hash leaves out these fields, since the hashes of its inputs stand for them."""


def piece_columns(network: Network) -> dict[Value, slice]:
    """Return the flat values that the last node joins, or else its output, with their columns."""
    last, start, columns = network.nodes[-1], 0, {}
    is_joint = last.layer.concatenates and len(last.output.shape) == 1
    is_joint = is_joint and len(set(last.inputs)) == len(last.inputs)
    for value in last.inputs if is_joint else [last.output]:
        columns[value] = slice(start, start := start + value.size)
    return columns


class FeatureCache:
    """The stored outputs of one model, for whichever samples it has met."""

    def __init__(self, folder: Path, model: Model, setting: str, reporter: Reporter) -> None:
        """Open the cache. `setting` names all else that decides the outputs, like the back end."""
        network, preprocessing = model.spec.network, model.spec.preprocessing
        arrays = network.name_arrays(model.weights)
        subject = (
            f"{VERSION} {network.input_shape} {setting} {preprocessing.mean} {preprocessing.scale}"
        )
        hashes = {network.input: digest(subject.encode())}
        for node in network.nodes:
            layer = node.layer.model_dump_json(exclude=WIRING)
            text = " ".join([layer, *(hashes[value] for value in node.inputs)])
            own = [arrays[f"{node.path}.{name}"].data for name in node.parameters]
            hashes[node.output] = digest(text.encode(), *own)
            # A reshape of the input changes no value.
            if node is network.nodes[0] and node.layer.only_reshapes:
                hashes[node.output] = hashes[network.input]
        self._disk = DiskCache(folder, SUFFIX, hashes[network.input])
        self._reporter = reporter
        self._pieces = [(hashes[value], at) for value, at in piece_columns(network).items()]
        self._contained: list[Path] = []
        """The entries that hold nothing but what the last `read` asked for."""

    def read(self, identities: Array, features: Array) -> Array:
        """Fill `features` for the cached samples, and return the positions of the others."""
        missing = [np.arange(len(identities))] * len(self._pieces)
        self._contained = []
        # Large entries come first, so that a small one that they repeat goes unused and expires.
        for path in self._disk.entries():
            if not any(map(len, missing)):
                break
            try:
                self._read_entry(path, identities, features, missing)
            except OSError:
                continue
            except Exception:  # Both zipfile and NumPy have several errors for a broken file.
                self._reporter.notice(f"{path} is damaged, so the backbone runs again")
                remove_entry(path)
        return np.unique(np.concatenate(missing))

    def write(self, identities: Array, features: Array, missing: Array) -> None:
        """Add the rows that the last `read` missed, now that `features` has them."""
        if not len(missing):
            return
        # Each change to a set adds a small entry, so now and then they are made into one.
        merges = len(self._contained) >= MAX_SCATTERED and features.nbytes <= MAX_BYTES // 2
        if not merges:
            identities, features = identities[missing], features[missing]
        if features.nbytes > MAX_BYTES // 2:
            return
        pieces = {key: features[:, columns] for key, columns in self._pieces}
        path = self._disk.path(digest(identities.tobytes(), *map(str.encode, pieces)))
        with suppress(OSError, RunError):  # Without the cache, a later run is only slower.
            self._disk.evict(MAX_BYTES - features.nbytes)
            with self._disk.writing(path) as file:
                np.savez(file, identities=identities, **pieces)  # type: ignore[arg-type]
            for merged in self._contained if merges else []:
                remove_entry(merged)

    def _read_entry(
        self, path: Path, identities: Array, features: Array, missing: list[Array]
    ) -> None:
        """Copy what one entry holds into `features`, and strike it from each piece's `missing`."""
        with zipfile.ZipFile(path) as entry:

            def member(name: str) -> Array:
                with entry.open(f"{name}.npy") as file:
                    return np.lib.format.read_array(file)

            names = entry.namelist()
            held = [i for i, (key, _) in enumerate(self._pieces) if f"{key}.npy" in names]
            if not held:
                return
            rows = positions_in(known := member("identities"), identities)
            for index in held:
                key, columns = self._pieces[index]
                if (is_found := rows[missing[index]] >= 0).any():
                    found = missing[index][is_found]
                    features[found, columns] = member(key)[rows[found]]
                    missing[index] = missing[index][~is_found]
                    mark_used(path)
            if len(held) == len(names) - 1 and np.isin(known, identities).all():
                self._contained.append(path)

"""What a frozen backbone gave for each sample, kept on the disk so that it runs once.

An entry is a zip of arrays, whose checksums show damage: the samples' hashes, and each piece of
the features under a hash of the layers and weights that make it. So a network that joins only
some of the pieces, or those of several entries, or meets only some of the samples, still
finds them.
"""

import hashlib
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import RunError
from cnnctl.core.files import replace_atomically, sweep_cache
from cnnctl.core.reporter import Reporter
from cnnctl.core.version import VERSION
from cnnctl.data.store import positions_in
from cnnctl.network.graph import Value
from cnnctl.network.network import Network, Weights

SUFFIX = ".features"
MAX_BYTES = 4 << 30
"""Of all entries together."""
MAX_SCATTERED = 8
WIRING = {"name", "source", "others"}
"""A layer's fields that say what it reads, which the hashes of its inputs say better."""


def piece_columns(network: Network) -> dict[Value, slice]:
    """The flat values that the last node joins, or else its output, and where each lies in it."""
    last, start, columns = network.nodes[-1], 0, {}
    is_joint = last.layer.type == "concat" and len(last.output.shape) == 1
    is_joint = is_joint and len(set(last.inputs)) == len(last.inputs)
    for value in last.inputs if is_joint else [last.output]:
        columns[value] = slice(start, start := start + value.size)
    return columns


class FeatureCache:
    def __init__(
        self, folder: Path, network: Network, weights: Weights, setting: str, reporter: Reporter
    ) -> None:
        """`setting` says all else that decides the features, as how samples are normalised."""
        self._folder, self._reporter = folder, reporter
        arrays, first = network.name_arrays(weights), network.nodes[0]
        hashes = {first.inputs[0]: _hash(f"{VERSION} {network.input_shape} {setting}".encode())}
        for node in network.nodes:
            layer = node.layer.model_dump_json(exclude=WIRING)
            text = " ".join([layer, *(hashes[value] for value in node.inputs)])
            own = [arrays[f"{node.path}.{name}"].data for name in node.parameters]
            hashes[node.output] = _hash(text.encode(), *own)
            if node is first and node.layer.type == "reshape":  # it only names the input
                hashes[node.output] = hashes[first.inputs[0]]
        self._subject = hashes[first.inputs[0]]
        self._pieces = [(hashes[value], at) for value, at in piece_columns(network).items()]
        self._contained: list[Path] = []
        """The entries that hold nothing but what the last `read` asked for."""

    def read(self, identities: Array, features: Array) -> Array:
        """Fill in the rows of the samples that are known, and give the positions of the others."""
        missing = [np.arange(len(identities))] * len(self._pieces)
        self._contained = []
        for path in self._largest_first():
            if not any(map(len, missing)):
                break
            try:
                self._read_entry(path, identities, features, missing)
            except OSError:
                continue
            except Exception:  # zip and NumPy each have several errors for a broken file
                self._reporter.notice(f"{path} is damaged, so the backbone runs again")
                with suppress(OSError):
                    path.unlink()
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
        name = _hash(identities.tobytes(), *map(str.encode, pieces))
        with suppress(OSError, RunError):  # without the cache, a later run is only slower
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._evict(MAX_BYTES - features.nbytes)
            with replace_atomically(self._folder / f"{self._subject}-{name}{SUFFIX}") as file:
                np.savez(file, identities=identities, **pieces)  # type: ignore[arg-type]
            for path in self._contained if merges else []:
                path.unlink(missing_ok=True)

    def _largest_first(self) -> list[Path]:
        """So that a small entry which a larger one repeats goes unused, and in time expires."""
        sizes = {}
        for path in sorted(self._folder.glob(f"{self._subject}-*{SUFFIX}")):
            with suppress(OSError):
                sizes[path] = path.stat().st_size
        return sorted(sizes, key=sizes.__getitem__, reverse=True)

    def _read_entry(
        self, path: Path, identities: Array, features: Array, missing: list[Array]
    ) -> None:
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
                    with suppress(OSError):
                        os.utime(path)
            if len(held) == len(names) - 1 and np.isin(known, identities).all():
                self._contained.append(path)

    def _evict(self, room: int) -> None:
        """Keep the entries that were used last, within the room."""
        entries = sweep_cache(self._folder, SUFFIX)
        for path in sorted(entries, key=lambda path: entries[path].st_mtime, reverse=True):
            room -= entries[path].st_size
            if room < 0:
                path.unlink(missing_ok=True)


def _hash(*buffers: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]

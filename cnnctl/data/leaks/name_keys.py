"""The pieces of file paths that might name a group, such as a patient, a film or a photo.

A *key* is an array with a uint64 hash for each file, or `NO_GROUP` where its path lacks the piece.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.store import digests

NO_GROUP = 0
WORDS = re.compile(r"[^\W_]+")
LETTERS_OR_DIGITS = re.compile(r"\d+|[^\W\d_]+")
LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.DOTALL)
MAX_TOKENS = 8
"""This many tokens are tried from either end of a name."""
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_values(values: Sequence[str | bytes]) -> Array:
    """Return a uint64 hash of each text, which is the same in every process."""
    codes: dict[str | bytes, int] = {}
    indices = [codes.setdefault(value, len(codes)) for value in values]
    encoded = (v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in codes)
    return digests(encoded)[indices]


def combine_keys(key: Array, other: Array) -> Array:
    """Return a hash of both keys, or `NO_GROUP` where the first has that."""
    return np.where(key == NO_GROUP, key, (key ^ (key >> 31)) * HASH_MULTIPLIER + other)


def name_keys(names: Sequence[str]) -> Iterator[Array]:
    """Yield a key for each token, prefix and suffix of the files' names and of their folders.

    Each comes once alone, and once combined with the folders above it.
    """
    paths = [(name.rpartition(".")[0] or name).split("/") for name in names]
    folder_depth = min(max(map(len, paths)) - 1, MAX_TOKENS)
    for depth in (*range(folder_depth), -1):
        segments = [path[depth] if depth < len(path) - 1 else "" for path in paths]
        parents = hash_values(["/".join(path[:depth]) for path in paths])
        codes: dict[str, int] = {}
        indices = np.array([codes.setdefault(segment, len(codes)) for segment in segments])
        words, runs = (list(map(each.findall, codes)) for each in (WORDS, LETTERS_OR_DIGITS))
        for tokens in [words] if words == runs else [words, runs]:
            for key in _token_keys(tokens):
                yield key[indices]
                yield combine_keys(key[indices], parents)


def _token_keys(names: list[list[str]]) -> Iterator[Array]:
    """Yield the names' nth token, first n, and all but the last n, counted from either end."""
    lengths = np.array(list(map(len, names)))
    longest = int(lengths.max())
    is_token = np.arange(longest) < lengths[:, None]
    hashes = hash_values([token for name in names for token in name])
    forward, backward = np.zeros((2, len(names), longest), np.uint64)
    forward[is_token] = hashes
    backward[::-1][is_token[::-1]] = hashes[::-1]
    for tokens in (forward, backward):
        prefixes = tokens.copy()
        for place in range(1, longest):
            longer = combine_keys(prefixes[:, place - 1], tokens[:, place])
            prefixes[:, place] = np.where(is_token[:, place], longer, prefixes[:, place - 1])
        for place in range(min(longest, MAX_TOKENS)):
            yield tokens[:, place]
            yield prefixes[:, place]
            all_but_last = prefixes[np.arange(len(names)), np.maximum(lengths - 1 - place, 0)]
            yield np.where(place < lengths, all_but_last, NO_GROUP)


def names_hold_targets(names: Sequence[str], targets: Sequence[str]) -> bool:
    """Return whether nearly every name holds the words and numbers of its target."""

    def tokens(text: str) -> set[str]:
        return {token.lstrip("0") for token in LETTERS_OR_DIGITS.findall(text.lower())} - {""}

    held = [tokens(target) <= tokens(name) for name, target in zip(names, targets, strict=True)]
    return sum(held) >= 0.9 * len(held)


def numbered_series(names: Sequence[str]) -> tuple[Array, Array]:
    """Return a key that names share if only their last number differs, and that number."""
    found = [LAST_NUMBER.fullmatch(name.rpartition(".")[0]) for name in names]
    series = hash_values([f"{match[1]}#{match[3]}" if match else "" for match in found])
    numbers = np.array([int(match[2]) if match else -1 for match in found])
    return np.where(numbers < 0, NO_GROUP, series), numbers

"""The parts of files' paths that might name a group: a patient, a film, an original photo."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.store import digests

WORDS = re.compile(r"[^\W_]+")
LETTERS_OR_DIGITS = re.compile(r"\d+|[^\W\d_]+")
LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.DOTALL)
MAX_TOKENS = 8
"""How many tokens are tried from either end of a name."""
NO_KEY = 0


def hash_texts(texts: Sequence[str]) -> Array:
    codes: dict[str, int] = {}
    indices = [codes.setdefault(text, len(codes)) for text in texts]
    return digests(text.encode(errors="surrogatepass") for text in codes)[indices]


def combined(key: Array, other: Array) -> Array:
    """A uint64 hash of both, except where the first is `NO_KEY`."""
    mixed = (key ^ (key >> 31)) * np.uint64(0x9E3779B97F4A7C15) + other
    return np.where(key == NO_KEY, key, mixed)


def name_keys(names: Sequence[str]) -> Iterator[Array]:
    """Each key has a uint64 for each name, or `NO_KEY` where the name lacks that part.

    A key is a token, a prefix or a suffix of the file's name or of one of its folders, both alone
    and together with the folders above it.
    """
    paths = [(name.rpartition(".")[0] or name).split("/") for name in names]
    folders = min(max(map(len, paths)) - 1, MAX_TOKENS)
    for depth in (*range(folders), -1):
        segments = [path[depth] if depth < len(path) - 1 else "" for path in paths]
        above = hash_texts(["/".join(path[:depth]) for path in paths])
        codes: dict[str, int] = {}
        indices = np.array([codes.setdefault(segment, len(codes)) for segment in segments])
        by_word, by_run = (list(map(each.findall, codes)) for each in (WORDS, LETTERS_OR_DIGITS))
        for tokens in [by_word] if by_word == by_run else [by_word, by_run]:
            for key in _token_keys(tokens):
                yield key[indices]
                yield combined(key[indices], above)


def _token_keys(names: list[list[str]]) -> Iterator[Array]:
    lengths, rows = np.array(list(map(len, names))), np.arange(len(names))
    longest = int(lengths.max())
    is_token = np.arange(longest) < lengths[:, None]
    hashes = hash_texts([token for name in names for token in name])
    forward, backward = np.zeros((2, len(names), longest), np.uint64)
    forward[is_token] = hashes
    backward[::-1][is_token[::-1]] = hashes[::-1]
    for tokens in (forward, backward):
        prefixes = tokens.copy()
        for place in range(1, longest):
            longer = combined(prefixes[:, place - 1], tokens[:, place])
            prefixes[:, place] = np.where(is_token[:, place], longer, prefixes[:, place - 1])
        for place in range(min(longest, MAX_TOKENS)):
            yield tokens[:, place]
            yield prefixes[:, place]
            all_but_last = prefixes[rows, np.maximum(lengths - 1 - place, 0)]
            yield np.where(place < lengths, all_but_last, np.uint64(NO_KEY))


def spell_out(names: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether nearly every name holds the words and numbers of its target."""

    def tokens(text: str) -> set[str]:
        return {token.lstrip("0") for token in LETTERS_OR_DIGITS.findall(text.lower())} - {""}

    held = [tokens(target) <= tokens(name) for name, target in zip(names, targets, strict=True)]
    return sum(held) >= 0.9 * len(held)


def numbered_series(names: Sequence[str]) -> tuple[Array, Array]:
    """A key that names share if only their last number differs, and that number."""
    found = [LAST_NUMBER.fullmatch(name.rpartition(".")[0]) for name in names]
    series = hash_texts([f"{match[1]}#{match[3]}" if match else "" for match in found])
    numbers = np.array([int(match[2]) if match else -1 for match in found])
    return np.where(numbers < 0, np.uint64(NO_KEY), series), numbers

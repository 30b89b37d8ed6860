"""A hash table held in one array, so that it maps from disk and kernels can read it.

Keys are 64 bits and never 0. Stored models hold these keys, so the functions that make them are
part of the artifact format.
"""

import numpy as np

from fm_core.jit.compiler import inline, intp, kernel, u64
from fm_core.jit.simd import prefetch, word

ABSENT = 0xFFFFFFFF
_LOOKAHEAD = 16


@inline
def scramble(bits: int) -> int:
    """SplitMix64's finaliser: every input bit reaches every output bit."""
    bits = (u64(bits) ^ (u64(bits) >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@inline
def pair_key(first: int, second: int) -> int:
    return scramble(scramble(u64(first) + u64(1)) ^ u64(second)) | u64(1)


@inline
def slot_of(slots: np.ndarray, key: int) -> int:
    """The row of `slots` that holds `key`, or the empty one where it belongs."""
    mask = u64(len(slots) - 1)
    at = (key >> u64(20)) & mask
    while slots[at, 0] != key and slots[at, 0] != 0:
        at = (at + u64(1)) & mask
    return at


@inline
def find(slots: np.ndarray, key: int) -> int:
    at = slot_of(slots, key)
    return slots[at, 1] if slots[at, 0] else u64(ABSENT)


@inline
def _prefetch_slot(slots: np.ndarray, keys: np.ndarray, index: int) -> None:
    key = keys[min(index, len(keys) - 1)]
    prefetch(slots, 2 * ((key >> u64(20)) & u64(len(slots) - 1)))


@inline
def fill_text_keys(text: np.ndarray, spaces: np.ndarray, keys: np.ndarray) -> int:
    """Key each NUL-ended text, in the name spaces `spaces` by turns; return the bytes read.

    `text` ends in eight more bytes of padding, because it is read a word at a time.
    """
    at, turn, low_bits = 0, 0, u64(0x0101010101010101)
    for index in range(len(keys)):
        key = scramble(u64(spaces[turn]) + u64(1))
        turn = turn + 1 if turn + 1 < len(spaces) else 0
        while True:
            letters = word(text, at)
            ends = (letters - low_bits) & ~letters & (low_bits << u64(7))
            if ends:
                before_end = ((ends & (~ends + u64(1))) >> u64(7)) - u64(1)
                keys[index] = scramble(key ^ (letters & before_end)) | u64(1)
                at += 1 + intp(((before_end & low_bits) * low_bits) >> u64(56))
                break
            key = scramble(key ^ letters)
            at += 8
    return at


@inline
def fill_found(slots: np.ndarray, keys: np.ndarray, found: np.ndarray) -> int:
    """Write each key's value, or ABSENT; return how many were absent."""
    absent = 0
    for index in range(min(_LOOKAHEAD, len(keys))):
        _prefetch_slot(slots, keys, index)
    for index in range(len(keys)):
        _prefetch_slot(slots, keys, index + _LOOKAHEAD)
        found[index] = find(slots, keys[index])
        absent += found[index] == ABSENT
    return absent


@kernel
def _insert(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(keys)):
        _prefetch_slot(slots, keys, index + _LOOKAHEAD)
        at = slot_of(slots, keys[index])
        slots[at, 0], slots[at, 1] = keys[index], values[index]


@kernel
def _find_all(slots: np.ndarray, keys: np.ndarray, found: np.ndarray) -> None:
    fill_found(slots, keys, found)


@kernel
def _pair_keys(firsts: np.ndarray, seconds: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(keys)):
        keys[index] = pair_key(firsts[index], seconds[index])


@inline
def _place(slots: np.ndarray, distinct: np.ndarray, key: int) -> int:
    """The slot that holds the key's code plus one, or the empty one where that belongs."""
    mask = u64(len(slots) - 1)
    at = (((key ^ key >> u64(32)) * u64(0x9E3779B97F4A7C15)) >> u64(32)) & mask
    while slots[at] and distinct[slots[at]] != key:
        at = (at + u64(1)) & mask
    return at


@kernel
def _number(
    keys: np.ndarray, slots: np.ndarray, distinct: np.ndarray,
    codes: np.ndarray, firsts: np.ndarray, start: int, count: int,
) -> tuple[int, int]:  # fmt: skip
    """Go on from `start` with empty slots, until they are too full. Returns where, and count."""
    for code in range(1, count + 1):
        slots[_place(slots, distinct, distinct[code])] = code
    for index in range(u64(start), u64(len(keys))):
        at = _place(slots, distinct, keys[index])
        if not slots[at]:
            if 3 * count > len(slots):
                return intp(index), count
            firsts[u64(count)], distinct[u64(count + 1)] = index, keys[index]
            slots[at] = count = count + 1
        codes[index] = slots[at] - 1
    return len(keys), count


def build(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A read-only table, at most two thirds full. Of equal keys, the last one counts."""
    slots = np.zeros((1 << (3 * len(keys) // 2 + 1).bit_length(), 2), np.uint64)
    _insert(slots, np.array(keys, np.uint64), values.astype(np.uint32))
    slots.flags.writeable = False
    return slots


def find_all(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    found = np.empty(len(keys), np.uint32)
    _find_all(slots, keys, found)
    return found


def pair_keys(firsts: np.ndarray | int, seconds: np.ndarray) -> np.ndarray:
    keys = np.empty(len(seconds), np.uint64)
    _pair_keys(np.full(len(keys), firsts, np.uint64), seconds.astype(np.uint64), keys)
    return keys


def number_distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number 64-bit keys in order of appearance: each key's code, and each code's first place."""
    codes, firsts = np.empty(len(keys), np.uint32), np.empty(len(keys), np.uint32)
    distinct, done, count = np.empty(len(keys) + 1, np.uint64), 0, 0
    size = 1 << 13  # most columns have few values, and a small table stays in cache
    while done < len(keys):
        done, count = _number(keys, np.zeros(size, np.uint32), distinct, codes, firsts, done, count)
        size *= 8 if size < 1 << 20 else 4
    return codes, firsts[:count]

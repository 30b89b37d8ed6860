"""Hash functions, and a hash table with open addressing and linear probing.

A table is one uint64 array, `slots`, of shape (a power of two, 2). Each row holds a key and its
value, so that a table can be stored in a model file and read by kernels. Keys are 64-bit hashes and
never 0, which marks an empty slot. Stored models hold these keys, so the hash functions are part of
the model file's format.
"""

import numpy as np

from fm_core.jit.compiler import inline, intp, kernel, read_only, u64
from fm_core.jit.simd import load_u64, prefetch

ABSENT = 0xFFFFFFFF
"""The value that a lookup gives for a key that is not in the table."""
_LOOKAHEAD = 16
"""How many keys ahead a loop prefetches its slot."""


@inline
def mix64(bits: int) -> int:
    """Apply the finalizer of SplitMix64, in which every input bit affects every output bit."""
    bits = (u64(bits) ^ (u64(bits) >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@inline
def pair_key(first: int, second: int) -> int:
    """Hash an ordered pair of integers to a key."""
    return mix64(mix64(u64(first) + u64(1)) ^ u64(second)) | u64(1)


@inline
def _probe(slots: np.ndarray, key: int) -> int:
    """Return the row of `slots` that holds `key`, or the empty row where it belongs."""
    mask = u64(len(slots) - 1)
    at = (key >> u64(20)) & mask
    while slots[at, 0] != key and slots[at, 0] != 0:
        at = (at + u64(1)) & mask
    return at


@inline
def find(slots: np.ndarray, key: int) -> int:
    """Return the value of `key`, or ABSENT."""
    at = _probe(slots, key)
    return slots[at, 1] if slots[at, 0] else u64(ABSENT)


@inline
def _prefetch_slot(slots: np.ndarray, keys: np.ndarray, index: int) -> None:
    """Start loading the first slot that `keys[index]` will probe."""
    key = keys[min(index, len(keys) - 1)]
    prefetch(slots, 2 * ((key >> u64(20)) & u64(len(slots) - 1)))


@inline
def hash_strings(text: np.ndarray, namespaces: np.ndarray, keys: np.ndarray) -> int:
    """Hash consecutive NUL-terminated strings into `keys`, and return the bytes consumed.

    String i is seeded with `namespaces[i % len(namespaces)]`, so that equal strings in different
    fields get different keys. `text` is read eight bytes at a time, so it must end in eight bytes
    of padding. The NUL is found with the usual SWAR test for a zero byte.
    """
    at, space, low_bits = 0, 0, u64(0x0101010101010101)
    for index in range(len(keys)):
        key = mix64(u64(namespaces[space]) + u64(1))
        space = space + 1 if space + 1 < len(namespaces) else 0
        while True:
            word_bytes = load_u64(text, at)
            nul_bits = (word_bytes - low_bits) & ~word_bytes & (low_bits << u64(7))
            if nul_bits:
                kept_bits = ((nul_bits & (~nul_bits + u64(1))) >> u64(7)) - u64(1)
                keys[index] = mix64(key ^ (word_bytes & kept_bits)) | u64(1)
                at += 1 + intp(((kept_bits & low_bits) * low_bits) >> u64(56))
                break
            key = mix64(key ^ word_bytes)
            at += 8
    return at


@inline
def hash_span(text: np.ndarray, start: int, end: int, namespace: int) -> int:
    """Return the key that `hash_strings` gives to `text[start:end]`, which need not end in NUL."""
    key = mix64(u64(namespace) + u64(1))
    while end - start >= 8:
        key = mix64(key ^ load_u64(text, start))
        start += 8
    kept_bits = (u64(1) << u64(8 * (end - start))) - u64(1)
    return mix64(key ^ (load_u64(text, start) & kept_bits)) | u64(1)


@inline
def find_into(slots: np.ndarray, keys: np.ndarray, found: np.ndarray) -> int:
    """Write each key's value, or ABSENT, into `found`. Return how many keys were absent."""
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
    """Store each key with its value in `slots`, which must have room for them all."""
    for index in range(len(keys)):
        _prefetch_slot(slots, keys, index + _LOOKAHEAD)
        at = _probe(slots, keys[index])
        slots[at, 0], slots[at, 1] = keys[index], values[index]


@kernel
def _find_all(slots: np.ndarray, keys: np.ndarray, found: np.ndarray) -> None:
    """Write the value of each of `keys`, or ABSENT, into `found`."""
    find_into(slots, keys, found)


@kernel
def _pair_keys(firsts: np.ndarray, seconds: np.ndarray, keys: np.ndarray) -> None:
    """Set `keys[i] = pair_key(firsts[i], seconds[i])` for each i."""
    for index in range(len(keys)):
        keys[index] = pair_key(firsts[index], seconds[index])


@inline
def _probe_codes(slots: np.ndarray, uniques: np.ndarray, key: int) -> int:
    """Return the slot that holds the key's code plus one, or the empty slot where it belongs.

    These keys are not well mixed, so they are spread by Fibonacci hashing.
    """
    mask = u64(len(slots) - 1)
    at = (((key ^ key >> u64(32)) * u64(0x9E3779B97F4A7C15)) >> u64(32)) & mask
    while slots[at] and uniques[slots[at]] != key:
        at = (at + u64(1)) & mask
    return at


@kernel
def _factorize(
    keys: np.ndarray, slots: np.ndarray, result: tuple[np.ndarray, ...], start: int, count: int
) -> tuple[int, int]:
    """Give codes to `keys[start:]`, until the table `slots` is a third full.

    `slots` arrives empty, and the `count` keys found so far are inserted first. Mutates `slots` and
    the arrays of `result`, each of which has room for every key to be distinct. Returns the
    position at which to go on, and the new count of distinct keys.
    """
    codes, first_indices, uniques = result  # `uniques[c + 1]` has code c, as 0 marks an empty slot.
    for code in range(1, count + 1):
        slots[_probe_codes(slots, uniques, uniques[code])] = code
    for index in range(u64(start), u64(len(keys))):
        at = _probe_codes(slots, uniques, keys[index])
        if not slots[at]:
            if 3 * count > len(slots):
                return intp(index), count
            first_indices[u64(count)], uniques[u64(count + 1)] = index, keys[index]
            slots[at] = count = count + 1
        codes[index] = slots[at] - 1
    return len(keys), count


def build_table(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Build a read-only table that is at most two thirds full. Of equal keys, the last one wins."""
    slots = np.zeros((1 << (3 * len(keys) // 2 + 1).bit_length(), 2), np.uint64)
    _insert(slots, np.array(keys, np.uint64), values.astype(np.uint32))
    return read_only(slots)


def find_all(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each key's value, or ABSENT, as uint32."""
    found = np.empty(len(keys), np.uint32)
    _find_all(slots, keys, found)
    return found


def pair_keys(firsts: np.ndarray | int, seconds: np.ndarray) -> np.ndarray:
    """Apply `pair_key` to each pair. `firsts` may be one integer for all of them."""
    keys = np.empty(len(seconds), np.uint64)
    _pair_keys(np.full(len(keys), firsts, np.uint64), seconds.astype(np.uint64), keys)
    return keys


def factorize(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct 64-bit keys in order of appearance, as `pandas.factorize` does.

    Returns each key's code, and the index at which each code first appears. The table starts small
    and grows, because most columns have few values and a small table stays in the CPU's cache.
    """
    codes, first_indices = np.empty(len(keys), np.uint32), np.empty(len(keys), np.uint32)
    result = codes, first_indices, np.empty(len(keys) + 1, np.uint64)
    done, count, size = 0, 0, 1 << 13
    while done < len(keys):
        done, count = _factorize(keys, np.zeros(size, np.uint32), result, done, count)
        size *= 8 if size < 1 << 20 else 4
    return codes, first_indices[:count]

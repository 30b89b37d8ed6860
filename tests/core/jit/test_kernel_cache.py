"""A cached kernel is used only when it is certainly the code that the source describes."""

import errno
import importlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import fm_core
import fm_core.jit.compiler  # its self-test must run before a test moves the cache
from fm_core.data.csr import CSRBatch
from fm_core.jit.cache import with_checked_cache
from fm_core.jit.fallback import with_numba_cache

SOURCE = """
from fm_core.jit.compiler import kernel

@kernel
def scaled(x):
    return x * {factor}
"""


class Probe:
    """A module with one kernel, which each call imports anew, as a new process would."""

    def __init__(self, folder):
        self.source, self.cache = folder / "cache_probe.py", folder / "cache"
        self.write(2)

    def write(self, factor, blank_lines=0):
        self.source.write_text("\n" * blank_lines + SOURCE.format(factor=factor))

    def run(self, x=10):
        """The kernel's result, and whether it came from the cache."""
        sys.modules.pop("cache_probe", None)
        scaled = importlib.import_module("cache_probe").scaled
        return scaled(x), bool(scaled.stats.cache_hits)

    def files(self, pattern="*"):
        return sorted(self.cache.glob(f"*/{pattern}"))


@pytest.fixture
def probe(tmp_path, monkeypatch):
    probe = Probe(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(probe.cache))
    yield probe
    sys.modules.pop("cache_probe", None)


@pytest.mark.parametrize("suffix", [".nbc", ".nbi"])
def test_failed_save_never_brings_back_the_old_code(probe, suffix):
    assert [probe.run(), probe.run()] == [(20, False), (20, True)]
    probe.write(30)

    def replace_on_full_disk(source, target, real=os.replace):
        if str(target).endswith(suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace_on_full_disk)
        assert probe.run() == (300, False)
    assert [probe.run(), probe.run()] == [(300, False), (300, True)]


def test_new_index_beside_old_code_is_a_miss(probe):
    """A kill between the two writes of a save leaves this."""
    probe.run()
    [data] = probe.files("*.nbc")
    old = data.read_bytes()
    probe.write(30)
    probe.run()
    data.write_bytes(old)
    assert probe.run() == (300, False)


def test_code_for_another_signature_is_a_miss(probe):
    probe.run(10), probe.run(0.25)
    shutil.copy(*probe.files("*.nbc"))
    assert probe.run(0.25) == (0.5, False)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda whole: whole[: len(whole) // 2], lambda whole: bytes(len(whole))],
    ids=["empty", "cut", "zeroed"],
)
def test_damaged_file_is_a_miss_and_is_replaced(probe, pattern, damage):
    probe.run()
    [path] = probe.files(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert [probe.run(), probe.run()] == [(20, False), (20, True)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_any_altered_byte_is_a_miss(probe, pattern):
    chance = random.Random(0)
    probe.run()
    [path] = probe.files(pattern)
    for _ in range(8):
        content = bytearray(path.read_bytes())
        content[chance.randrange(len(content))] ^= chance.randrange(1, 256)
        path.write_bytes(content)
        assert probe.run() == (20, False)


def test_kernels_run_without_a_writable_folder(probe, tmp_path, monkeypatch):
    # Files stand where the folders would go, because permissions do not stop root.
    probe.cache.touch()
    (tmp_path / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(probe.cache))
    assert [probe.run(), probe.run()] == [(20, False), (20, False)]


def test_edits_and_kills_leave_no_stale_files(probe):
    probe.run()
    first = probe.files()
    [data] = probe.files("*.nbc")
    data.with_name(f"{data.name}.tmp.0123456789abcdef").touch()
    for edit in (3, 4):
        probe.write(edit, blank_lines=edit)
        assert probe.run() == (10 * edit, False)
    assert probe.files() == first


USER_CLASS = """
from typing import NamedTuple
from fm_core.jit.compiler import compiled_methods

@compiled_methods
class UserRule(NamedTuple):
    offset: float

    def user_value(self, x):
        return x * {factor} + self.offset
"""


def apply_rule(rule, x):
    return rule.user_value(x)


def apply_nested_rule(outer, x):
    return outer[1][0].user_value(x)


def row_count(batch, x):
    return len(batch[0]) + x


@pytest.mark.parametrize("cached", [with_checked_cache, with_numba_cache])
@pytest.mark.parametrize("function", [apply_rule, apply_nested_rule])
def test_kernel_with_a_user_s_class_stays_out_of_the_cache(probe, cached, function):
    probe.source.write_text(USER_CLASS.format(factor=2))
    rule = importlib.import_module("cache_probe").UserRule(0.5)
    argument = rule if function is apply_rule else (1, (rule,))
    for _ in range(2):
        compiled = cached(function)
        assert [compiled(argument, 10), compiled(argument, 20)] == [20.5, 40.5]
        assert len(compiled.signatures) == 1
        assert not compiled.stats.cache_hits
    assert not list(probe.cache.rglob("*.nb[ic]"))


@pytest.mark.parametrize("cached", [with_checked_cache, with_numba_cache])
def test_kernel_with_one_of_our_classes_is_cached(probe, cached):
    batch = CSRBatch(*[np.zeros(3)] * len(CSRBatch._fields))
    first, second = cached(row_count), cached(row_count)
    assert [first(batch, 1), second(batch, 1)] == [4, 4]
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


def package_with_probe(tmp_path, prelude="pass"):
    """Gives a function that runs a kernel whose constant is in another file of the package."""
    package = shutil.copytree(
        Path(fm_core.__file__).parent,
        tmp_path / "fm_core",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (package / "new/place").mkdir(parents=True)
    imports = "from fm_core.new.place.constants import FACTOR"
    (package / "probe.py").write_text(imports + SOURCE.format(factor="FACTOR"))
    script = "from fm_core.probe import scaled; print(scaled(10), len(scaled.stats.cache_hits))"

    def run(factor):
        (package / "new/place/constants.py").write_text(f"FACTOR = {factor}")
        command = [sys.executable, "-B", "-c", f"{prelude}; {script}"]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_key_covers_any_file_of_the_package(tmp_path):
    run = package_with_probe(tmp_path)
    runs = [run(2), run(2), run(3)]
    assert [done.stdout + done.stderr for done in runs] == ["20 0\n", "20 1\n", "30 0\n"]


BROKEN_NUMBA = {
    "a name is gone": "del caching.InTreeCacheLocator",
    "a call has changed": "nrt.rtsys.initialize = lambda context, real=nrt.rtsys.initialize: "
    "1 / ('fm_core' not in sys._getframe(1).f_code.co_filename) and real(context)",
    "nothing is stored": "real = caching.IndexDataCacheFile.save; "
    "caching.IndexDataCacheFile.save = lambda self, *entry: "
    "type(self) is caching.IndexDataCacheFile and real(self, *entry)",
}


@pytest.mark.slow
@pytest.mark.parametrize("change", BROKEN_NUMBA)
def test_failed_self_test_falls_back_to_numba_s_cache_and_never_to_old_code(tmp_path, change):
    run = package_with_probe(
        tmp_path,
        f"import sys; from numba.core import caching; from numba.core.runtime import nrt; "
        f"{BROKEN_NUMBA[change]}",
    )
    runs = [run(2), run(2), run(3)]
    assert [done.stdout for done in runs] == ["20 0\n", "20 1\n", "30 0\n"]
    assert all(done.stderr.count("failed its self-test") == 1 for done in runs)


def test_self_test_needs_no_compiler_once_its_kernel_is_stored():
    script = "import sys, fm_core.jit.compiler; print('numba.np.arraymath' in sys.modules)"
    root = Path(fm_core.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")

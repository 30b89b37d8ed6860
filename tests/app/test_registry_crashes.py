"""Whatever interrupts a change, the registry holds the whole old state or the whole new one."""

import errno
import fcntl
import json
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from service_kit import ROW

from fm_core.errors import ArtifactError, ConflictError, OptionError
from fm_core.storage.registry import Registry

STEPS = [
    (os, "fsync"),
    (os, "open"),
    *((Path, name) for name in ("open", "replace", "mkdir", "unlink")),
]
CHANGES = {
    "publish": lambda registry, model: registry.publish(model),
    "promote": lambda registry, model: registry.promote("default", 3),
    "rollback": lambda registry, model: registry.rollback("default"),
    "delete": lambda registry, model: registry.delete("default", 1),
}


def state(registry):
    """What serves, and what each listed version predicts."""
    entry = registry.entry()
    return entry.serving, {n: registry.load(version=n).predict(ROW)[0] for n in entry.numbers}


def fail_at(patch, step, registry, killed, code):
    """Make that step fail, and copy to `killed` what a kill at that moment would leave."""
    steps = count()

    def failing(real):
        def call(*arguments, **keywords):
            if next(steps) == step:
                shutil.copytree(registry.folder.parent, killed)
                raise OSError(code, os.strerror(code))
            return real(*arguments, **keywords)

        return call

    for owner, name in STEPS:
        patch.setattr(owner, name, failing(getattr(owner, name)))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO], ids=errno.errorcode.get)
def test_failure_at_each_step_leaves_the_old_or_the_new(
    code, change, registry, shop_model, other_model, tmp_path
):
    for promote in (True, True, False):
        registry.publish(shop_model, promote=promote)

    def copy(name):
        return Registry(shutil.copytree(registry.folder.parent, tmp_path / name))

    change(changed := copy("changed"), other_model)
    old, new, seen = state(registry), state(changed), []
    for step in count():
        trial, killed = copy(f"failed-{step}"), tmp_path / f"killed-{step}"
        with pytest.MonkeyPatch.context() as patch:
            fail_at(patch, step, trial, killed, code)
            try:
                change(trial, other_model)
                allowed = [new]
            except (OSError, ArtifactError):
                allowed = [old, new]
        if not killed.exists():
            break
        assert state(trial) in allowed
        seen.append(state(survivor := Registry(killed)))
        assert seen[-1] in (old, new)
        survivor.unpin("default")  # any later change clears the debris
        files = {path.name for path in survivor.folder.rglob("*") if path.is_file()}
        versions = {f"{number}.fm" for number in survivor.entry().numbers}
        assert files == {".lock", ".state-copy", "state.json", *versions}
    assert old in seen and new in seen


PUBLISH_FOR_EVER = """
import fm_core.storage.registry as stored
registry = stored.Registry()
model = registry.load(version=1)
while True:
    version = registry.publish(model)
    print(version, flush=True)
    registry.rollback("default")
    registry.promote("default", version)
"""


@pytest.mark.slow
def test_fifty_kills_of_a_publisher_lose_no_published_version(registry, shop_model):
    registry.publish(shop_model)
    chance = random.Random(0)
    for _ in range(50):
        with subprocess.Popen(
            [sys.executable, "-c", PUBLISH_FOR_EVER], stdout=subprocess.PIPE
        ) as writer:
            first = writer.stdout.readline()
            time.sleep(chance.uniform(0, 0.05))
            writer.kill()
            published = set(map(int, [first, *writer.stdout.read().split()]))
        serving, predictions = state(registry)
        assert {serving, *published} <= predictions.keys()
        assert set(predictions.values()) == {shop_model.predict(ROW)[0]}


def test_concurrent_publishers_get_distinct_numbers(registry, shop_model):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(registry.publish, [shop_model] * 8)) == list(range(1, 9))


def test_changes_do_not_wait_for_a_publisher_that_is_writing(registry, shop_model, monkeypatch):
    for _ in range(2):
        registry.publish(shop_model)
    writing, resume, real_fsync = threading.Event(), threading.Event(), os.fsync

    def stall_once(descriptor):
        if not writing.is_set():
            writing.set()
            assert resume.wait(60)
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", stall_once)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(registry.publish, shop_model)
        try:
            assert writing.wait(60) and list(registry.folder.glob("default/.3.fm.*.partial"))
            assert registry.rollback("default").serving == 1
            assert registry.publish(shop_model) == 4
            assert not slow.done()
        finally:
            resume.set()
        assert slow.result() == 3
    assert (registry.entry().numbers, registry.entry().serving) == ([1, 2, 3, 4], 3)
    assert registry.publish(shop_model) == 5


def test_every_lock_is_of_the_kind_that_nfs_shares(registry, shop_model, monkeypatch):
    """NFS sends `flock` to its server only for a regular file that is open for writing."""
    kinds, real_flock = set(), fcntl.flock

    def flock(descriptor, how):
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        kinds.add((stat.S_IFMT(os.fstat(descriptor).st_mode), access))
        real_flock(descriptor, how)

    shop_model.warm()
    monkeypatch.setattr(fcntl, "flock", flock)
    registry.publish(shop_model)
    registry.delete("default")
    assert kinds == {(stat.S_IFREG, os.O_RDWR)}


def test_challenger_does_not_replace_a_version_it_never_met(registry, shop_model):
    for instead_of in (None, None, 1):
        registry.publish(shop_model, instead_of=instead_of)
    assert registry.entry().serving == 2


def test_names_that_could_share_or_leave_a_folder_are_refused(registry, shop_model):
    registry.publish(shop_model, "shop")
    with pytest.raises(ConflictError):
        registry.publish(shop_model, "Shop")
    with pytest.raises(OptionError):
        registry.publish(shop_model, "../shop")


def test_restoring_an_older_state_destroys_no_model(registry, shop_model, other_model):
    registry.publish(shop_model)
    backup = registry.state_path.read_bytes()
    newer = registry.path("default", registry.publish(other_model)).read_bytes()
    registry.state_path.write_bytes(backup)
    assert registry.publish(shop_model) == 3
    registry.delete("default")
    assert registry.path("default", 2).read_bytes() == newer


def test_newer_state_is_refused_and_no_model_is_removed(registry, shop_model):
    registry.publish(shop_model)
    registry.state_path.write_text(json.dumps({"format": 2}))
    with pytest.raises(ArtifactError, match="Upgrade"):
        registry.publish(shop_model)
    assert registry.path("default", 1).exists()

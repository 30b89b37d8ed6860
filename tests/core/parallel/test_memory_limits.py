"""The default memory budget follows the process's control group. These are mock groups."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_core.options import Options
from fm_core.parallel import budget
from fm_core.parallel.cgroups import memory_limits

GB = 10**9
UNLIMITED_V1 = 9223372036854771712


def process_in(folder, memberships, mounts, files):
    """A mock /proc/self. A mount is its root in the tree, its folder's name, and its type."""
    lines = ["21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for root, name, kind in mounts:
        root, place = (
            str(p).replace("\\", r"\134").replace(" ", r"\040") for p in (root, folder / name)
        )
        lines.append(f"30 21 0:26 {root} {place} rw,nosuid shared:4 - {kind} {kind} rw")
    files = files | {"cgroup": memberships, "mountinfo": "\n".join(lines)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    return folder


V1, V2 = ("/", "memory", "cgroup"), ("/", "v2", "cgroup2")
CASES = {
    "a container of version 2": ("0::/", [V2], {"v2/memory.max": 2 * GB}),
    "a systemd unit, beside a smaller one": (
        "0::/system.slice/fm.service",
        [V2],
        {
            "v2/system.slice/memory.max": "max",
            "v2/system.slice/fm.service/memory.max": 2 * GB,
            "v2/system.slice/other.service/memory.max": GB,
        },
    ),
    "a throttling limit": ("0::/a", [V2], {"v2/a/memory.max": "max", "v2/a/memory.high": 2 * GB}),
    "both versions at once": (
        "5:cpu,cpuacct:/other\n4:hugetlb,memory:/slurm/job:7\n0::/",
        [("/", "cpu", "cgroup"), V1, V2],
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/other/memory.limit_in_bytes": GB,
            "memory/slurm/memory.limit_in_bytes": 2 * GB,
            "memory/slurm/job:7/memory.limit_in_bytes": 3 * GB,
        },
    ),
    "a container of version 1, with odd names": (
        "4:memory:/docker/a\\x2db/inner",
        [("/docker/a\\x2db", "my groups", "cgroup"), ("/elsewhere", "memory", "cgroup")],
        {"my groups/inner/memory.limit_in_bytes": 2 * GB, "memory/memory.limit_in_bytes": GB},
    ),
    "a parent that the container cannot see": (
        "4:memory:/pod/container",
        [("/pod/container", "memory", "cgroup")],
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/memory.stat": f"cache 12\nhierarchical_memory_limit {2 * GB}\nrss 5",
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_default_budget_is_half_of_the_tightest_limit(case, tmp_path, monkeypatch):
    process = process_in(tmp_path, *CASES[case])
    monkeypatch.setattr(budget, "memory_limits", partial(memory_limits, process))
    assert budget.Budget.of(Options()).memory == GB


@given(limits=st.lists(st.integers(1, 10**12) | st.just("max"), min_size=1, max_size=6))
def test_every_level_counts(tmp_path_factory, limits):
    files = {f"v2/{'g/' * depth}memory.max": limit for depth, limit in enumerate(limits)}
    own = "0::/" + "/".join("g" * (len(limits) - 1))
    process = process_in(tmp_path_factory.mktemp("groups"), own, [V2], files)
    assert set(memory_limits(process)) == set(limits) - {"max"}


def test_a_system_without_groups_has_no_limit(tmp_path):
    assert list(memory_limits(tmp_path)) == []

"""Cores and memory are counted within a container's limits."""

import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from upreel.engines import cgroups
from upreel.engines.backend import Backend
from upreel.planning.machines import Machines

GB = 10**9
V1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n"
CASES = {  # /proc/self/cgroup, the files under /sys/fs/cgroup, and the cores and memory that they leave
    "no cgroups": (None, {}, 16, 64 * GB),
    "v2, no limit": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 16, 64 * GB),
    "v2, in a namespace": ("0::/\n", {"cpu.max": "250000 100000", "memory.max": 2 * GB}, 3, 2 * GB),
    "v2, part of a core": ("0::/\n", {"cpu.max": "10000 100000", "memory.high": GB}, 1, GB),
    "v2, more than there is": ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": 99 * GB}, 16, 64 * GB),
    "v2, a tighter parent": (
        "0::/pod/a:b\n",
        {"pod/cpu.max": "100000 50000", "pod/a:b/cpu.max": "800000 100000", "pod/a:b/memory.max": GB},
        2,
        GB,
    ),
    "v2, another group": ("0::/mine\n", {"other/cpu.max": "100000 100000"}, 16, 64 * GB),
    "v1, no limit": (
        V1,
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2**63 - 4096},
        16,
        64 * GB,
    ),
    "v1, mounted at its own group": (
        V1,
        {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": GB},
        4,
        GB,
    ),
    "v1, seen from the host": (
        V1,
        {
            "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/docker/abc/cpu.cfs_period_us": 100000,
            "memory/docker/memory.limit_in_bytes": 3 * GB,
        },
        2,
        3 * GB,
    ),
    "nonsense": ("0::/\n", {"cpu.max": "1 0", "memory.max": ""}, 16, 64 * GB),
}


@pytest.mark.parametrize("case", CASES)
def test_a_job_plans_within_the_limits(case, monkeypatch):
    membership, files, cores, memory = CASES[case]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr(cgroups, "MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(cgroups, "MOUNT", Path("mount"))
    if membership:
        cgroups.MEMBERSHIP.write_text(membership)
    for name, value in files.items():
        (cgroups.MOUNT / name).parent.mkdir(parents=True, exist_ok=True)
        (cgroups.MOUNT / name).write_text(f"{value}\n")
    (node,) = Machines().hardware(Backend("native", "int8")).nodes
    assert (node.cores, node.memory) == (cores, memory)

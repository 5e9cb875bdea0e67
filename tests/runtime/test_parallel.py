import math

import pytest

from lesionlab.runtime import parallel


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "10"},
            0.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("0::/", {}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert parallel.read_cpu_quota(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(("quota", "expected"), [(0.5, 1), (2.5, 3), (math.inf, 8)])
def test_cpu_count_respects_the_quota(monkeypatch, quota, expected):
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setattr(parallel, "read_cpu_quota", lambda: quota)
    assert parallel.get_cpu_count() == expected

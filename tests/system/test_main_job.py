"""The main job on the host's own build: as a test, as the demo, and with no network around."""

import os
import subprocess
import sys

from rig.paths import ROOT
from rig.pipit import clean_env
from rig.ports import reserve_port
from system.main_job import run_main_job


def test_every_line_arrives_once_although_a_broker_is_killed(cluster, lines):
    run_main_job(cluster, lines)


def test_it_needs_no_route_and_no_dns(pipit, lines_file, tmp_path):
    # The process namespace ends every broker with the job, however that ends.
    namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", *(["--map-root-user"] if os.geteuid() else [])]
    job = subprocess.run([*namespaces, sys.executable, "-m", "system.offline_site", *pipit, lines_file, tmp_path])
    assert job.returncode == 0


def run_demo(pipit, file, tmp_path):
    env = {**clean_env(), "PIPIT": pipit[0], "TMPDIR": str(tmp_path), "DEMO_PORTS": " ".join(str(reserve_port()) for _ in range(6))}
    return subprocess.run([ROOT / "examples/demo", file], env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True)


def test_the_demo_verifies_the_job_and_leaves_nothing(pipit, lines_file, lines, tmp_path):
    demo = run_demo(pipit, lines_file, tmp_path)
    assert demo.returncode == 0, demo.stdout
    assert f"verified: all {len(lines)} lines were read once, each key in order" in demo.stdout
    assert "verified: the three replicas are equal" in demo.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_demo_takes_any_lines(pipit, tmp_path):
    file = tmp_path / "odd lines.txt"
    file.write_bytes(b"twice\ntwice\n\n\ta\ttab\t\n-n \\n %s\r\n\xff\xfe not UTF-8\nno newline at the end")
    demo = run_demo(pipit, file, tmp_path)
    assert demo.returncode == 0, demo.stdout
    assert "verified: all 7 lines were read once, each key in order" in demo.stdout

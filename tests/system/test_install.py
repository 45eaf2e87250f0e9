"""`cargo install` gives a binary that does the main job with no checkout around."""

import fcntl
import shutil
import subprocess
import tarfile

import pytest

from rig.paths import CACHE, ROOT
from rig.pipit import running_cluster
from system.main_job import run_main_job

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

TARGET_DIR = CACHE / "target-install"


def install_and_run_main_job(source, lines, tmp_path):
    """The quickest build, with its dependencies kept: what could go wrong here is a missing file, which no profile changes."""
    install = ["cargo", "install", "--quiet", "--debug", "--locked", "--root", tmp_path, "--target-dir", TARGET_DIR, *source]
    install += [f"--config=profile.dev.package.pipit-broker.{setting}" for setting in ("opt-level=0", "debug=false")]
    with TARGET_DIR.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Packaged files all bear one old date, so cargo would take an earlier build of the broker for a current one.
        subprocess.run(["cargo", "clean", "--quiet", "--package", "pipit-broker", "--target-dir", TARGET_DIR], cwd=ROOT, check=True)
        subprocess.run(install, cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "source")
    assert [binary.name for binary in (tmp_path / "bin").iterdir()] == ["pipit"]
    with running_cluster([[str(tmp_path / "bin/pipit")]] * 3, tmp_path) as cluster:
        run_main_job(cluster, lines)


def test_from_the_packaged_crate(lines, tmp_path):
    subprocess.run(["cargo", "package", "--quiet", "--no-verify", "--allow-dirty", "--target-dir", tmp_path], cwd=ROOT, check=True)
    [crate] = (tmp_path / "package").glob("*.crate")
    with tarfile.open(crate) as archive:
        archive.extractall(tmp_path / "source")
    install_and_run_main_job(["--path", tmp_path / "source" / crate.stem], lines, tmp_path)


def test_from_a_git_url(lines, tmp_path):
    """The repository is a new one made of the work tree, so that the test covers changes not yet committed."""
    source = tmp_path / "source"
    subprocess.run(["git", "init", "--quiet", source], check=True)
    git = ["git", "--git-dir", source / ".git", "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "Work tree"], cwd=ROOT, check=True)
    install_and_run_main_job(["--git", source.as_uri(), "pipit-broker"], lines, tmp_path)

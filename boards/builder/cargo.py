"""What cargo makes: the static binaries, and the manual."""

import json
import shutil
import subprocess
import tomllib
from collections.abc import Iterable
from pathlib import Path

from builder.profiles import ROOT, BuildError

# As in .cargo/config.toml. Their code is larger, and would pass 5 MiB.
SMALLEST = "--config=profile.release.package.pipit-broker.opt-level='z'"


def need(program: str, way_to_get_it: str) -> None:
    if not shutil.which(program):
        raise BuildError(f"{program} is not on the PATH; {way_to_get_it}")


def version() -> str:
    return str(tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"])


def target_dir() -> Path:
    need("cargo", "install Rust")
    metadata = subprocess.run(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return Path(json.loads(metadata.stdout)["target_directory"])


def build_static(targets: Iterable[str]) -> dict[str, Path]:
    """Several in one run of cargo, so that their single-threaded links overlap."""
    binaries = {target: target_dir() / target / "release/pipit" for target in targets}
    for is_32_bit, flags in ((False, []), (True, [SMALLEST])):
        if wanted := [f"--target={target}" for target in binaries if target.startswith("arm") == is_32_bit]:
            subprocess.run(["cargo", "zigbuild", "--release", "--locked", *flags, *wanted], cwd=ROOT, check=True)
    return binaries


def write_manual(folder: Path, settings_to_check: Iterable[Path]) -> None:
    folder.mkdir()
    subprocess.run(["cargo", "run", "--locked", "--example", "manual", folder, *settings_to_check], cwd=ROOT, check=True)

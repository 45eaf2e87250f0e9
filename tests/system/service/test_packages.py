"""What `boards/build` makes for each board."""

import gzip
import json
import re
import struct
import subprocess
import tarfile
import time
import tomllib
from pathlib import Path

import pytest

from rig.paths import ROOT
from rig.pipit import clean_env, run, running_cluster
from rig.topics import create_topic
from system import stock
from system.main_job import run_main_job
from system.records import assert_once_and_in_order, generate_records

pytestmark = pytest.mark.packages

PROFILES = {file.stem: tomllib.loads(file.read_text()) for file in sorted(ROOT.glob("boards/*.toml"))}
ARM_BOARDS = [board for board, profile in PROFILES.items() if profile["board"]["architecture"] != "amd64"]
IMAGERS_WORDS = " systemd.run=/boot/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"


def one(folder, pattern):
    [file] = folder.glob(pattern)
    return file


def unpacked(deb, folder):
    subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
    return folder


def build(*arguments):
    return subprocess.run([ROOT / "boards/build", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("board", ARM_BOARDS)
def test_an_arm_binary_is_at_most_five_mib(dist, board):
    assert (dist / board / "pipit").stat().st_size <= 5 << 20


@pytest.mark.parametrize("board", PROFILES)
def test_the_packages_hold_the_boards_binary_and_settings(dist, board, tmp_path):
    folder, profile = dist / board, PROFILES[board]
    checked = subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, capture_output=True, check=True)
    assert checked.stdout.count(b": OK") == 3
    deb = one(folder, "*.deb")
    assert subprocess.check_output(["dpkg-deb", "--field", deb, "Architecture"], text=True).strip() == profile["board"]["architecture"]
    with tarfile.open(one(folder, "*.tar.gz")) as tarball:
        tarball.extractall(tmp_path / "tarball")

    expected = {f"{section}.{key}": str(value) for section in profile if section != "board" for key, value in profile[section].items()}
    for root in (unpacked(deb, tmp_path / "deb"), one(tmp_path / "tarball", "*")):
        assert (root / "usr/bin/pipit").read_bytes() == (folder / "pipit").read_bytes()
        report = json.loads(run([str(dist / "x86-64/pipit")], "config", "check", "--system", str(root), "--json"))
        assert report["settings"] == expected | {"node.data_dir": f"{root}/var/lib/pipit"}
        assert b"EXAMPLES\n.nf\n  pipit serve" in gzip.decompress((root / "usr/share/man/man1/pipit-serve.1.gz").read_bytes())
        assert "doctor" in (root / "usr/share/bash-completion/completions/pipit").read_text()


@pytest.mark.parametrize("board", ["pi-zero", "pi4", "x86-64"])
def test_lintian_finds_no_error(dist, board):
    result = subprocess.run(["lintian", "--allow-root", "--fail-on", "error", one(dist / board, "*.deb")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_only_the_armv7_package_refuses_a_pi_zero(dist, tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho armv6l\n")
    (tmp_path / "uname").chmod(0o755)
    for board in ("pi-zero", "pi2"):
        subprocess.run(["dpkg-deb", "--control", one(dist / board, "*.deb"), tmp_path / board], check=True)
    assert not (tmp_path / "pi-zero/preinst").exists()
    assert subprocess.run([tmp_path / "pi2/preinst", "install"]).returncode == 0
    assert subprocess.run([tmp_path / "pi2/preinst", "install"], env={"PATH": str(tmp_path)}).returncode == 1


def test_the_unit_is_rated_two_or_lower():
    rate = ["systemd-analyze", "security", "--offline=true", "--threshold=20", ROOT / "boards/service/pipit.service"]
    result = subprocess.run(rate, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_installs_in_a_chroot_with_no_network_and_makes_no_identity(dist, tmp_path):
    """The chroot is this machine's root under an overlay, which takes the changes."""
    script = """
        mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root
        mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root
        mount -t tmpfs none root/run && mount --bind /dev root/dev
        cp "$2" root/run/pipit.deb
        chroot root sh -ec '
            dpkg --install /run/pipit.deb >&2
            systemctl is-enabled pipit pipit-status
            stat --format="%U %G %a" /etc/pipit/pipit.toml
            ls /var/lib/pipit || echo nothing
            mkdir /var/lib/pipit && echo kept >/var/lib/pipit/journal
            dpkg --purge pipit >&2
            cat /var/lib/pipit/journal
            find /etc -name "pipit*"'
    """
    command = ["unshare", "--mount", "--net", "sh", "-ec", script, "sh", tmp_path, one(dist / "x86-64", "*.deb")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()) == (0, ["enabled", "enabled", "root pipit 640", "nothing", "kept"]), (
        result.stderr
    )


def test_the_shipped_builds_do_the_main_job_on_the_oldest_cpus_and_on_large_pages(dist, lines, tmp_path):
    elf = (dist / "pi5/pipit").read_bytes()
    table, entry_size, entries = struct.unpack_from("<32xQ14xHH", elf)
    segments = [struct.unpack_from("<I44xQ", elf, table + entry * entry_size) for entry in range(entries)]
    assert min(alignment for kind, alignment in segments if kind == 1) >= 64 << 10
    builds = [
        ["qemu-arm-static", "-cpu", "arm1176", str(dist / "pi-zero/pipit")],
        ["qemu-arm-static", "-cpu", "cortex-a7", str(dist / "pi2/pipit")],
        # The Pi 5's kernel has pages of 16 KiB.
        ["qemu-aarch64-static", "-cpu", "cortex-a76", "-p", "16384", str(dist / "pi5/pipit")],
    ]
    with running_cluster(builds, tmp_path) as cluster:
        run_main_job(cluster, lines)


@pytest.mark.parametrize("board", ["pi-zero", "pi2"])
def test_a_32_bit_cluster_works_after_2038(dist, board, topic, tmp_path):
    """This qemu is linked with glibc, so libfaketime changes what it answers when the program asks the kernel."""
    library, years = one(Path("/usr/lib"), "*/faketime/libfaketimeMT.so.1"), 30 * 365 * 86_400
    late = ["env", f"LD_PRELOAD={library}", f"FAKETIME=+{years}", "FAKETIME_DONT_FAKE_MONOTONIC=1", "qemu-arm", "-U", "LD_PRELOAD"]
    late.append(str(dist / board / "pipit"))
    records, started = generate_records(100), time.time()
    with running_cluster([late] * 3, tmp_path) as cluster:
        address = cluster.nodes[0].address
        create_topic(address, topic)
        stock.write(address, topic, records)
        assert_once_and_in_order(stock.read(address, topic), records)
        run(late, "produce", "own", "-b", address, stdin=b"21.5\n")
        kcat = ["kcat", "-e", "-q", "-b", address]
        assert subprocess.check_output([*kcat, "-X", "auto.offset.reset=earliest", "-G", "late", "own"], env=clean_env()) == b"21.5\n"
        # The command dated the first, and a broker the second. Both are found by their dates.
        for name in ("own", "__consumer_offsets"):
            since = f"s@{int(started + years - 1) * 1000}"
            stamps = subprocess.check_output([*kcat, "-C", "-t", name, "-o", since, "-f", "%T\n"], env=clean_env()).split()
            assert stamps
            assert all(started - 1 <= int(stamp) / 1000 - years <= time.time() + 1 for stamp in stamps)


def test_a_new_board_is_one_file(tmp_path):
    profile = tmp_path / "box.toml"
    profile.write_text('[board]\nname = "Box"\ntarget = "x86_64-unknown-linux-musl"\narchitecture = "amd64"\n[node]\nwitness = false\n')
    result = build(profile, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert (
        "node.witness = false" in (unpacked(one(tmp_path / "box", "*.deb"), tmp_path / "root") / "usr/share/pipit/board.toml").read_text()
    )


@pytest.fixture
def stock_boot(tmp_path):
    boot = tmp_path / "bootfs"
    boot.mkdir()
    (boot / "kernel8.img").touch()
    (boot / "cmdline.txt").write_bytes(b"console=tty1 root=PARTUUID=1234-02 rootwait\r\n")
    return boot


def test_a_card_with_imagers_script_keeps_its_command_line_and_its_settings(stock_boot, tmp_path):
    line = "console=tty1 rootwait" + IMAGERS_WORDS
    (stock_boot / "cmdline.txt").write_text(line)
    (stock_boot / "firstrun.sh").write_text("#!/bin/bash\nset +e\nrm -f /boot/firstrun.sh\n")
    (stock_boot / "pipit.toml").write_text("node.id = 7\n")
    for _ in range(2):
        result = build("pi5", "--card", stock_boot, "--out", tmp_path)
        assert result.returncode == 0, result.stderr
    assert ((stock_boot / "cmdline.txt").read_text(), (stock_boot / "pipit.toml").read_text()) == (line, "node.id = 7\n")
    assert re.fullmatch(r"#!/bin/bash\n.*pipit-install.sh.*\nset \+e\nrm -f /boot/firstrun.sh\n", (stock_boot / "firstrun.sh").read_text())
    assert (stock_boot / "pipit.deb").read_bytes() == one(tmp_path / "pi5", "*.deb").read_bytes()


def test_a_mistake_is_refused_before_anything_is_built_or_written(stock_boot, tmp_path):
    (tmp_path / "odd.toml").write_text("[board]\nname = 'Odd'\n")
    (tmp_path / "typo.toml").write_text("[kafka]\nlisen = 1\n")
    before = sorted(tmp_path.rglob("*"))
    for arguments, message in [
        (["pi6"], "choose from pi-zero, pi2"),
        ([tmp_path / "odd.toml"], "lacks 'target'"),
        (["pi5", "--image"], "use --card"),
        (["pi4", "--card", tmp_path], "not the boot partition"),
        (["pi2", "--card", stock_boot], "build for pi3, pi4 or pi5"),
        (["pi4", "--card", stock_boot, "--settings", "none.toml"], "no file none.toml"),
        (["pi4", "--card", stock_boot, "--settings", tmp_path / "typo.toml"], "line 2: there is no setting kafka.lisen"),
    ]:
        result = build(*arguments, "--out", tmp_path / "out")
        assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False), result.stderr
    assert sorted(tmp_path.rglob("*")) == before

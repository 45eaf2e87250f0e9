"""The SD image under qemu, with the real systemd in it."""

import random
import re
import subprocess
import time

import pytest

from rig.machine import CARD_BYTES, BootPartition, Gateway
from rig.paths import ROOT
from rig.waiting import wait_for
from system import stock
from system.records import assert_once_and_in_order, generate_records

pytestmark = [pytest.mark.image, pytest.mark.timeout(3600)]

RECORDS = generate_records(500)
MIB = 1 << 20
ROOT_START, DATA_START = 256 * MIB, 1536 * MIB


@pytest.fixture(scope="module")
def image(dist):
    [file] = dist.glob("pi3/*.img")
    return file


@pytest.fixture(scope="module")
def deb(dist):
    [file] = dist.glob("pi3/*.deb")
    return file


@pytest.fixture
def flash(image, tmp_path):
    gateways = []

    def flashed(machine="virt", host=""):
        gateways.append(gateway := Gateway(image, tmp_path, f"gateway-{len(gateways)}", machine))
        gateway.boot.write("pipit.toml", gateway.settings(host).encode())
        return gateway

    yield flashed
    for gateway in gateways:
        gateway.cut_power()
        gateway.card.unlink()


def unit(gateway, name):
    return gateway.ssh(f"systemctl show --value --property {name} pipit")


def wait_for_verdict(gateway, pattern):
    gateway.wait_for(f"a verdict with {pattern!r}", lambda: re.search(pattern, gateway.boot.verdict()))


def assert_holds(gateway, topic):
    assert_once_and_in_order(stock.read(gateway.address, topic), RECORDS)


def test_the_image_holds_no_key_password_or_identity(image, tmp_path):
    root, data = tmp_path / "root", tmp_path / "data"
    for folder, start, paths in ((root, ROOT_START, "etc root home var"), (data, DATA_START, "/")):
        folder.mkdir()
        subprocess.run(["debugfs", "-R", f"rdump {paths} {folder}", f"{image}?offset={start}"], capture_output=True, check=True)
    assert [path.name for path in data.rglob("*")] == ["lost+found"]
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert len(files) > 500
    assert [path for path in files if re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY|ssh-\w+ AAAA\w", path.read_bytes())] == []
    assert [path for path in files if re.search("random-seed$|ssh_host|/var/lib/pipit/|dbus/machine-id", str(path))] == []
    assert (root / "etc/machine-id").read_text() == ""
    assert {line.split(":")[1].strip("!*") for line in (root / "etc/shadow").read_text().splitlines()} == {""}
    assert re.match(r"root:[!*]", (root / "etc/shadow").read_text())
    settings = BootPartition(image).read("pipit.toml").decode()
    assert [line for line in settings.splitlines() if line[:1] not in ("", "#", "[")] == []


def test_as_a_raspberry_pi_3_it_serves_a_client(flash, topic):
    gateway = flash("raspi3b")
    gateway.boot.write("pipit.toml.txt", gateway.settings().replace("\n", "\r\n").encode("utf-16"))
    gateway.boot.write("pipit.toml", b"# As it came.\r\n")
    gateway.start()
    wait_for_verdict(gateway, r"^Ready: node 1 serves clients on port 9092\. Host name: pipit Addresses: 10\.0\.2\.15 ")
    stock.write(gateway.address, topic, RECORDS)
    assert_holds(gateway, topic)
    assert "Raspberry Pi 3" in gateway.ssh("cat /proc/device-tree/model")
    assert "flushes are limited to 10 a second" in gateway.ssh("journalctl --unit pipit")
    assert gateway.ssh("systemctl --failed --no-legend") == ""


def test_two_boards_with_one_boot_folder_form_one_cluster(flash, dist, tmp_path):
    (tmp_path / "sites.csv").write_text("name,cluster.size\nshop42,2\n")
    (tmp_path / "template.toml").write_text('[kafka]\nlisten = "0.0.0.0"\nallow_anonymous = true\n[topic.sales]\n')
    [binary] = dist.glob("pi3/pipit")
    subprocess.run(["qemu-aarch64-static", binary, "provision", tmp_path / "sites.csv"], check=True)
    boards = [flash(), flash()]
    boards[0].plug_into(boards[1])
    for board in boards:
        board.boot.write("pipit.toml", (tmp_path / "sites/shop42/pipit.toml").read_bytes())
        board.switch_on()
    for board in boards:
        wait_for_verdict(board, r"^Ready: node \d .* 169\.254\.")
    # A founder is node 1, so node 2 has joined it.
    assert sorted(board.boot.verdict().split()[2] for board in boards) == ["1", "2"]


def test_ten_power_cuts_lose_no_acknowledged_record(flash, topic):
    gateway, noise = flash(), random.Random()
    for step, seconds in (
        ("Starting pipit-data", 3),
        ("Starting pipit-data", 6),
        ("Starting pipit-host", 2),
        ("Starting pipit.service", 1),
    ):
        gateway.switch_on()
        gateway.wait_for_console(re.escape(step))
        time.sleep(noise.uniform(0, seconds))
        gateway.cut_power()

    writer, records = stock.Writer(gateway.address, topic, {"message.timeout.ms": "0", "log_level": "0"}), generate_records(60_000)
    for start in range(0, len(records), 10_000):
        gateway.start()
        writer.flush()
        writer.send(records[start : start + 10_000])
        writer.wait_for_acknowledged(start + noise.randrange(1, 3000))
        gateway.cut_power()
        assert writer.unanswered()
    gateway.start()
    writer.flush()
    assert sorted(stock.read_log(gateway.address, topic)) == sorted(writer.acknowledged)
    assert_once_and_in_order(stock.read(gateway.address, topic), records)
    assert int(gateway.ssh("findmnt --noheadings --bytes --output SIZE /data")) > 0.95 * (CARD_BYTES - DATA_START)
    assert gateway.ssh("systemctl --failed --no-legend") == ""


def test_two_cards_differ_and_each_keeps_its_identity_through_damage_and_a_bad_edit(flash, topic):
    def identity(gateway):
        key = gateway.ssh("ssh-keygen -y -f /run/pipit-host/ssh_host_ed25519_key")
        return re.search(r"cluster (\S+),", gateway.ssh("pipit cluster status"))[1], key

    other, gateway = flash(), flash(host='name = "gw7"\naddress = "10.0.2.15/25"\n')
    other.start()
    others = identity(other)
    other.cut_power()
    gateway.start()
    own = identity(gateway)
    assert not set(own) & set(others)
    assert re.search(r"inet 10.0.2.15/25 (?!.*dynamic)", gateway.ssh("ip -4 address show eth0"))
    assert gateway.ssh("findmnt --noheadings --options ro --types ext4,vfat --list --output TARGET").split() == ["/", "/boot/firmware"]
    modes = gateway.ssh("stat --format=%U:%G:%a /boot/firmware/pipit.toml /etc/pipit/pipit.toml /var/lib/pipit")
    assert modes.split() == ["root:pipit:640", "root:pipit:640", "pipit:pipit:700"]
    assert "publickey)" in gateway.ssh(
        "ssh -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null localhost 2>&1 || true"
    )
    stock.write(gateway.address, topic, RECORDS)
    wait_for_verdict(gateway, "^Ready.* Host name: gw7 Addresses: 10")
    gateway.shut_down()

    # A boot that ends like the last one writes to neither of the first two partitions.
    with gateway.card.open("r+b") as card:
        before = card.read(DATA_START)
        card.write(bytes(4096))
    gateway.start()
    assert identity(gateway) == own
    assert_holds(gateway, topic)
    gateway.wait_for("the script to rest", lambda: gateway.ssh("pgrep -fx 'sleep 60' || true"))
    gateway.cut_power()
    with gateway.card.open("rb") as card:
        assert card.read(DATA_START) == before

    gateway.boot.write("pipit.toml", gateway.settings("name = “gw8”\n").encode())
    gateway.start()
    wait_for_verdict(gateway, "^Ready.* Warning: running on the last good settings, because .*line 7: it has curly quotes.* Host name: gw7")
    assert identity(gateway) == own
    assert_holds(gateway, topic)


def test_a_first_boot_that_fails_says_why_on_the_card(flash):
    gateway = flash()
    gateway.boot.write("pipit.toml", gateway.settings().replace("listen", "lisen").encode())
    gateway.switch_on()
    wait_for_verdict(gateway, "^Failed: .*line 2: there is no setting kafka.lisen; did you mean kafka.listen")
    assert gateway.ssh("systemctl is-active ssh") == "active"
    gateway.cut_power()

    gateway.boot.write("pipit.toml", gateway.settings().encode())
    with gateway.card.open("r+b") as card:
        card.seek(DATA_START)
        card.write(bytes(256 * MIB))
    gateway.start()
    wait_for_verdict(gateway, "^Stopped: .*damaged beyond repair")
    assert gateway.ssh("systemctl is-active ssh") == "active"


def test_it_joins_a_wifi_network(flash):
    """The access point is a second simulated radio in the same gateway."""
    gateway = flash(host='[wifi]\nname = "Café \\"42\\""\npassword = "open #sesame"\ncountry = "de"\n')
    gateway.start()
    access_point = 'network={\nssid="Café "42""\nmode=2\nfrequency=2412\nkey_mgmt=WPA-PSK\nproto=RSN\npsk="open #sesame"\n}\n'
    gateway.ssh("cat >/tmp/ap.conf; modprobe mac80211_hwsim radios=2; wpa_supplicant -B -i wlan1 -c /tmp/ap.conf", access_point.encode())
    gateway.wait_for("the link", lambda: "CTRL-EVENT-CONNECTED" in gateway.ssh("journalctl --unit pipit-wifi"), interval_seconds=3)


def test_under_systemd(flash, deb, topic, tmp_path):
    gateway = flash()
    gateway.start()
    assert (unit(gateway, "ActiveState"), unit(gateway, "StatusText")) == ("active", "Ready: node 1 serves clients on port 9092.")
    stock.write(gateway.address, topic, RECORDS)
    assert float(re.search(r"Overall exposure level for pipit.service: (\S+)", gateway.ssh("systemd-analyze security pipit"))[1]) <= 2.0
    assert gateway.ssh("ps -o user= -p $(systemctl show --value --property MainPID pipit)") == "pipit"
    assert "is ready" in gateway.ssh("journalctl --unit pipit --priority info..info")
    assert "problem" not in gateway.ssh("pipit doctor").lower()

    # More crashes than systemd allows by default, and then a hang.
    for restarts, signal in enumerate(["KILL"] * 6 + ["STOP"], start=1):
        gateway.ssh(f"systemctl kill --signal {signal} pipit")
        gateway.wait_for(
            "a restart", lambda n=restarts: (unit(gateway, "NRestarts"), unit(gateway, "ActiveState")) == (str(n), "active"), 3
        )
    assert "Watchdog timeout" in gateway.ssh("journalctl --unit pipit")
    assert_holds(gateway, topic)

    subprocess.run(["dpkg-deb", "--raw-extract", deb, tmp_path / "newer"], check=True)
    control = tmp_path / "newer/DEBIAN/control"
    control.write_text(re.sub(r"(Version: .*)", r"\1.1", control.read_text()))
    subprocess.run(["dpkg-deb", "--build", tmp_path / "newer"], check=True)
    gateway.ssh("mount -o remount,rw /; cat >/tmp/older.deb", deb.read_bytes())
    gateway.ssh("cat >/tmp/newer.deb", (tmp_path / "newer.deb").read_bytes())
    runs = {unit(gateway, "InvocationID")}
    for steps in ("dpkg -i /tmp/newer.deb", "dpkg -i /tmp/older.deb", "dpkg -r pipit", "dpkg -P pipit"):
        gateway.ssh(steps)
        if "-i" not in steps:
            assert gateway.ssh("pgrep -x pipit || ls /var/lib/pipit/journal") == "/var/lib/pipit/journal"
            gateway.ssh("dpkg -i /tmp/older.deb")
        assert (unit(gateway, "ActiveState"), unit(gateway, "UnitFileState")) == ("active", "enabled")
        runs.add(unit(gateway, "InvocationID"))
        assert_holds(gateway, topic)
    assert len(runs) == 5
    gateway.ssh("mount -o remount,ro /; systemctl stop pipit")
    assert (unit(gateway, "Result"), unit(gateway, "ExecMainStatus")) == ("success", "0")


def test_the_sandbox_lets_it_list_interfaces_read_the_clocks_state_and_use_multicast(flash):
    gateway = flash()
    gateway.start()
    lines = (ROOT / "boards/service/pipit.service").read_text().partition("CapabilityBoundingSet")
    sandbox = [line for line in ("".join(lines[1:])).partition("[Install]")[0].splitlines() if line and line[0] != "#"]
    run = "systemd-run --quiet --wait --pipe --uid pipit " + " ".join(f"--property '{line}'" for line in sandbox)
    assert "10.0.2.15" in gateway.ssh(f"{run} hostname --all-ip-addresses")
    # STA_UNSYNC is cleared from outside the sandbox, as a time daemon would. 171 is adjtimex.
    gateway.ssh("""systemctl stop systemd-timesyncd; perl -e '$t = pack("I x204", 0x14); syscall(171, $t) >= 0 or die'""")
    assert "calls the date synchronised" in gateway.ssh(f"{run} pipit doctor --config /dev/null --data-dir /tmp || true")
    join = """socket(S, AF_INET, SOCK_DGRAM, 0) or die; bind(S, pack_sockaddr_in(5454, INADDR_ANY)) or die;
        $group = inet_aton("224.0.0.251"); $own = inet_aton("10.0.2.15");
        setsockopt(S, IPPROTO_IP, IP_ADD_MEMBERSHIP, $group . $own) and setsockopt(S, IPPROTO_IP, IP_MULTICAST_IF, $own) or die;
        send(S, "hello", 0, pack_sockaddr_in(5454, $group)) or die; alarm 30; recv(S, $heard, 9, 0); print $heard"""
    assert gateway.ssh(f"{run} perl -MSocket=:all", join.encode()) == "hello"


def test_a_card_without_pipit_installs_it_at_its_next_boot(flash, topic, tmp_path):
    """In place of Raspberry Pi OS, which no package registry has: this image with pipit purged, and all of it writable."""
    gateway = flash()
    gateway.start()
    gateway.ssh("mount -o remount,rw /; dpkg -P pipit; deluser pipit; rm -r /data/pipit/*; sed -i 's/ro,noatime/rw,noatime/' /etc/fstab")
    gateway.shut_down()

    boot, line = tmp_path / "bootfs", gateway.boot.read("cmdline.txt")
    boot.mkdir()
    (boot / "kernel8.img").touch()
    (boot / "cmdline.txt").write_bytes(line)
    (tmp_path / "gw.toml").write_text(gateway.settings("[node]\nid = 42\n"))
    for _ in range(2):
        subprocess.run([ROOT / "boards/build", "pi3", "--card", boot, "--settings", tmp_path / "gw.toml", "--out", tmp_path], check=True)
    for file in boot.iterdir():
        gateway.boot.write(file.name, file.read_bytes())

    gateway.switch_on()
    gateway.wait_for_console("reboot: Restarting system")
    wait_for("qemu to end", lambda: not gateway.is_on)
    assert gateway.boot.read("cmdline.txt").split() == line.split()
    assert not {"pipit.deb", "pipit-install.sh"} & gateway.boot.names()
    gateway.start()
    wait_for_verdict(gateway, "^Ready: node 42 ")
    stock.write(gateway.address, topic, RECORDS)
    assert_holds(gateway, topic)

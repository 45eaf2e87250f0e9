"""A flashed card, and a gateway under qemu that boots it. The gateway reaches no network but two ports on this machine's loopback."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rig.ports import reserve_port
from rig.server import tail

T = TypeVar("T")

# qemu's SD card must be a power of two in size.
CARD_BYTES = 4 << 30
# Only there to end a test that would hang.
BOOT_PATIENCE_SECONDS = 900


class BootPartition:
    """As a laptop sees it."""

    def __init__(self, image: Path) -> None:
        self._drive = f"{image}@@4M"

    def read(self, name: str) -> bytes:
        return subprocess.check_output(["mtype", "-i", self._drive, f"::{name}"])

    def write(self, name: str, content: bytes) -> None:
        subprocess.run(["mcopy", "-o", "-i", self._drive, "-", f"::{name}"], input=content, check=True)

    def names(self) -> set[str]:
        return {line.removeprefix("::/") for line in subprocess.check_output(["mdir", "-b", "-i", self._drive], text=True).splitlines()}

    def verdict(self) -> str:
        """On one line. It may be unreadable while the gateway writes it."""
        text = subprocess.run(["mtype", "-i", self._drive, "::pipit-status.txt"], capture_output=True, check=False).stdout
        return " ".join(text.decode(errors="replace").split())


class Gateway:
    def __init__(self, image: Path, folder: Path, name: str, machine: str = "virt") -> None:
        self.card = folder / f"{name}.img"
        self.boot = BootPartition(self.card)
        self.log = folder / f"{name}.log"
        self.address = f"127.0.0.1:{reserve_port()}"
        self._ssh_port = reserve_port()
        self._key = folder / f"{name}.key"
        self._machine = machine
        # qemu's words for a cable to another gateway, in place of the one to this machine.
        self._cable: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        subprocess.run(["cp", "--sparse=always", image, self.card], check=True)
        subprocess.run(["truncate", f"--size={CARD_BYTES}", self.card], check=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)

    def settings(self, host: str = "") -> str:
        """Open to the client on this machine, and to `ssh`."""
        kafka = f'[kafka]\nlisten = "0.0.0.0:9092"\nallow_anonymous = true\nadvertise = "{self.address}"\n'
        return f'{kafka}[host]\nssh_key = "{Path(f"{self._key}.pub").read_text().strip()}"\n{host}'

    def plug_into(self, other: "Gateway") -> None:
        """With nothing else on the network, and so no DHCP."""
        ends = [f"127.0.0.1:{reserve_port()}" for _ in range(2)]
        self._cable, other._cable = (f"socket,id=cable,udp={far},localaddr={near}" for near, far in (ends, ends[::-1]))

    def switch_on(self) -> None:
        """Does the part of the Pi's firmware, by the card's own config.txt and cmdline.txt. A reboot ends qemu."""
        config, line = self.boot.read("config.txt").decode(), self.boot.read("cmdline.txt").decode().strip()
        [kernel], [initrd] = re.findall(r"^kernel=(\S+)", config, re.M), re.findall(r"^initramfs (\S+)", config, re.M)
        # A login prompt takes the console after five seconds, and systemd then prints no more of a slow boot.
        line += " systemd.mask=getty.target"
        files = {"-kernel": kernel, "-initrd": initrd}
        drive = f"file={self.card},format=raw,cache=unsafe"
        if self._machine == "raspi3b":
            files["-dtb"] = "bcm2837-rpi-3-b.dtb"
            # qemu's hardware watchdog has no timer, and resets the board as soon as it is armed.
            line += " modprobe.blacklist=bcm2835_wdt"
            options = ["-drive", f"if=sd,{drive}", "-device", "usb-net,netdev=cable", "-serial", "null"]
        else:
            line, mac = line.replace("ttyS1", "ttyAMA0"), "52:54:00:00:" + self._ssh_port.to_bytes(2).hex(":")
            options = [
                "-cpu",
                "cortex-a53",
                "-m",
                "512",
                "-drive",
                f"if=virtio,{drive}",
                "-device",
                f"virtio-net-pci,netdev=cable,romfile=,mac={mac}",
            ]
        for option, name in files.items():
            file = self.card.with_suffix(f".{option[1:]}")
            file.write_bytes(self.boot.read(name))
            options += [option, str(file)]
        network = f"user,id=cable,restrict=on,hostfwd=tcp:{self.address}-:9092,hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22"
        options += [
            "-append",
            line,
            "-netdev",
            self._cable or network,
            "-serial",
            "stdio",
            "-display",
            "none",
            "-monitor",
            "none",
            "-no-reboot",
        ]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            command = ["setpriv", "--pdeathsig", "KILL", "qemu-system-aarch64", "-M", self._machine, *options]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    @property
    def is_on(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def cut_power(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def console(self) -> str:
        """Since it was last switched on, without colours."""
        return re.sub(r"\x1b\[[0-9;]*m", "", self.log.read_bytes()[self._log_start :].decode(errors="replace"))

    def wait_for(self, what: str, probe: Callable[[], T | None], interval_seconds: float = 1) -> T:
        deadline = time.monotonic() + BOOT_PATIENCE_SECONDS
        while True:
            was_on = self.is_on
            if result := probe():
                return result
            if not was_on or time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting for {what}; the verdict is {self.boot.verdict()!r}\n{tail(self.log)}")
            time.sleep(interval_seconds)

    def wait_for_console(self, pattern: str) -> None:
        self.wait_for(pattern, lambda: re.search(pattern, self.console()), interval_seconds=0.05)

    def start(self) -> None:
        self.switch_on()
        self.wait_for_console(r"Reached target multi-user")

    def ssh(self, script: str, stdin: bytes = b"") -> str:
        """Runs commands that must all succeed."""
        options = ["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "IdentitiesOnly=yes"]
        # The default key exchange takes an emulated CPU seconds.
        options.append("KexAlgorithms=curve25519-sha256")
        command = ["ssh", "-F", "none", "-i", str(self._key), "-p", str(self._ssh_port), *(f"-o{option}" for option in options)]
        result = subprocess.run([*command, "root@127.0.0.1", f"set -e; {script}"], input=stdin, capture_output=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{script!r} ended with code {result.returncode}: {result.stdout.decode()}{result.stderr.decode()}")
        return result.stdout.decode().strip()

    def shut_down(self) -> None:
        self.ssh("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl poweroff")
        self.wait_for("the end", lambda: not self.is_on)

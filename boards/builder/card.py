"""Adds pipit to the boot partition of a Raspberry Pi OS card, to be installed at its next boot."""

import os
from pathlib import Path

from builder.profiles import BOARDS, Board, BuildError

SCRIPT = "pipit-install.sh"
# The partition is mounted at one of these, depending on the release. The dash lets systemd pass over the other.
RUN_WORDS = [f"systemd.run=-/boot/firmware/{SCRIPT}", f"systemd.run=-/boot/{SCRIPT}"]
# As Raspberry Pi Imager has them. Without the first, the board would switch off afterwards.
REBOOT_WORDS = ["systemd.run_success_action=reboot", "systemd.unit=kernel-command-line.target"]
HOOK = f"for boot in /boot/firmware /boot; do [ ! -f $boot/{SCRIPT} ] || sh $boot/{SCRIPT}; done\n"


def check_card(boot: Path, board: Board, has_settings: bool) -> None:
    if not (boot / "cmdline.txt").is_file() or not any(boot.glob("kernel*.img")):
        raise BuildError(
            f"{boot} is not the boot partition of a Raspberry Pi OS card; give the folder that has cmdline.txt and kernel*.img"
        )
    # A 32-bit system has the 64-bit kernel too.
    system = "armhf" if any((boot / kernel).exists() for kernel in ("kernel.img", "kernel7.img")) else "arm64"
    if board.architecture != system:
        fitting = "pi-zero" if system == "armhf" else "pi3, pi4 or pi5"
        raise BuildError(f"the card has an {system} system, and the package for {board.key} is {board.architecture}; build for {fitting}")
    if has_settings and (other := next(boot.glob("pipit.toml.*"), None)):
        raise BuildError(f"the card has settings in {other.name}; delete that, or leave out --settings")
    words = (boot / "cmdline.txt").read_text(encoding="utf-8-sig").split()
    if any(word.startswith("systemd.run=") and word not in RUN_WORDS for word in words) and not has_imagers_script(boot):
        raise BuildError("cmdline.txt already runs a command at the next boot; boot the card once, and try again")


def has_imagers_script(boot: Path) -> bool:
    return (boot / "firstrun.sh").is_file() and b"/firstrun.sh" in (boot / "cmdline.txt").read_bytes()


def add_to_card(boot: Path, deb: Path, settings: Path | None) -> None:
    (boot / "pipit.deb").write_bytes(deb.read_bytes())
    (boot / SCRIPT).write_bytes((BOARDS / "first-boot" / SCRIPT).read_bytes())
    if settings or not any(boot.glob("pipit.toml*")):
        (boot / "pipit.toml").write_bytes((settings or BOARDS / "service/pipit.toml").read_bytes())

    if has_imagers_script(boot):
        # The system rewrites the paths in cmdline.txt for that script, and cuts off the script's end. Its start is safe.
        shebang, _, rest = (boot / "firstrun.sh").read_bytes().partition(b"\n")
        (boot / "firstrun.sh").write_bytes(shebang + b"\n" + HOOK.encode() + rest.removeprefix(HOOK.encode()))
    else:
        added = RUN_WORDS + REBOOT_WORDS
        words = [word for word in (boot / "cmdline.txt").read_text(encoding="utf-8-sig").split() if word not in added]
        (boot / "cmdline.txt").write_bytes(" ".join(words + added).encode() + b"\n")
    if hasattr(os, "sync"):
        os.sync()

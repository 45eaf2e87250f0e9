"""The command line of `boards/build`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from builder import card, cargo, packages
from builder.profiles import BOARDS, ROOT, Board, BuildError, board_keys, read_board

EXAMPLES = """examples:
  boards/build pi4                           dist/pi4/: the binary, a tarball, a .deb and SHA256SUMS
  boards/build pi4 --image                   and an SD image; needs Debian and sudo
  boards/build pi5 --card /media/me/bootfs   and puts the .deb on a Raspberry Pi OS card"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="boards/build", epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("boards", nargs="+", metavar="BOARD", help=f"{', '.join(board_keys())}, all, or a profile's path")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", metavar="DIR", help="where each board gets a folder (default: dist)")
    parser.add_argument("--image", action="store_true", help="also build a Debian image for an SD card")
    parser.add_argument("--card", type=Path, metavar="DIR", help="the boot partition of a Raspberry Pi OS card to add pipit to")
    parser.add_argument("--settings", type=Path, metavar="FILE", help="with --card: the pipit.toml to put there")
    arguments = parser.parse_args()
    if arguments.settings and not arguments.card:
        parser.error("--settings goes with --card; an image holds no settings, so edit pipit.toml on the card after flashing it")
    return arguments


def check(boards: list[Board], arguments: argparse.Namespace) -> None:
    """All that can be known before minutes of compiling."""
    cargo.need("cargo-zigbuild", "see docs/building.md")
    cargo.need("dpkg-deb", "install dpkg")
    if arguments.card:
        if len(boards) > 1:
            raise BuildError("--card takes one board")
        card.check_card(arguments.card, boards[0], has_settings=bool(arguments.settings))
    if arguments.settings and not arguments.settings.is_file():
        raise BuildError(f"there is no file {arguments.settings}")
    if arguments.image:
        if lacking := [board.key for board in boards if not board.has_image]:
            raise BuildError(f"there is no image for {', '.join(lacking)}; flash Raspberry Pi OS, and use --card")
        subprocess.run([BOARDS / "image/check-host"], check=True)


def make_image(deb: Path, image: Path) -> None:
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    cache = cargo.target_dir() / "boards"
    cache.mkdir(exist_ok=True)
    # Made here, so that it is not root's.
    image.write_bytes(b"")
    subprocess.run([*as_root, BOARDS / "image/make", deb, image, cache], check=True)


def build(arguments: argparse.Namespace) -> None:
    boards = [read_board(key) for key in (board_keys() if arguments.boards == ["all"] else arguments.boards)]
    check(boards, arguments)
    with tempfile.TemporaryDirectory() as scratch:
        manual = Path(scratch) / "manual"
        settings = [Path(scratch) / f"{board.key}.toml" for board in boards]
        for file, board in zip(settings, boards, strict=True):
            file.write_text(board.settings)
        cargo.write_manual(manual, settings + ([arguments.settings.resolve()] if arguments.settings else []))
        version, binaries = cargo.version(), cargo.build_static(board.target for board in boards)
        for board in boards:
            tree, out, stem = Path(scratch) / board.key, arguments.out.resolve() / board.key, f"pipit-{version}-{board.key}"
            out.mkdir(parents=True, exist_ok=True)
            made = [binary, tarball, deb] = [out / "pipit", out / f"{stem}.tar.gz", out / f"pipit_{version}_{board.architecture}.deb"]
            shutil.copy(binaries[board.target], binary)
            packages.lay_out(tree, board, binary, manual)
            packages.write_tarball(tree, tarball)
            packages.write_deb(tree, board, version, deb)
            if arguments.image:
                made.append(out / f"{stem}.img")
                make_image(deb, made[-1])
            packages.write_checksums(made, out / "SHA256SUMS")
            print(*made, out / "SHA256SUMS", sep="\n")
            if arguments.card:
                card.add_to_card(arguments.card, deb, arguments.settings)
                print(f"{arguments.card} installs pipit at its next boot; its settings are in pipit.toml there")


def main() -> None:
    os.umask(0o022)
    try:
        build(parse_arguments())
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {Path(error.cmd[0]).name} failed, for the reason above")

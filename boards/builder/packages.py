"""The tarball and the .deb. Both hold one tree of files, and nothing that is made for one device."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import time
from email.utils import formatdate
from pathlib import Path
from string import Template

from builder.profiles import BOARDS, ROOT, Board

FILES_SECTION = """.SH FILES
.TP
/etc/pipit/pipit.toml, /boot/firmware/pipit.toml
The service's settings
.TP
/var/lib/pipit
Its records
.TP
/usr/share/doc/pipit
The manual
"""


def put(tree: Path, path: str, content: Path | bytes, mode: int = 0o644) -> None:
    file = tree / path
    file.parent.mkdir(parents=True, exist_ok=True)
    data = content.read_bytes() if isinstance(content, Path) else content
    file.write_bytes(gzip.compress(data, mtime=0) if path.endswith(".gz") else data)
    file.chmod(mode)


def polished(page: Path) -> bytes:
    """A command's examples keep their lines, and the main page says where the rest is."""
    text = re.sub(r"\.SH EXTRA\nExamples:\n((?:  .*\n)+)", r".SH EXAMPLES\n.nf\n\1.fi\n", page.read_text())
    return (text + FILES_SECTION if page.name == "pipit.1" else text).encode()


def lay_out(tree: Path, board: Board, binary: Path, manual: Path) -> None:
    service = BOARDS / "service"
    put(tree, "usr/bin/pipit", binary, 0o755)
    put(tree, "usr/libexec/pipit/write-status", service / "write-status", 0o755)
    put(tree, "usr/share/pipit/board.toml", board.settings.encode())
    put(tree, "etc/pipit/pipit.toml", service / "pipit.toml")
    for unit in service.glob("*.service"):
        put(tree, f"usr/lib/systemd/system/{unit.name}", unit)
    for page in manual.glob("*.1"):
        put(tree, f"usr/share/man/man1/{page.name}.gz", polished(page))
    put(tree, "usr/share/bash-completion/completions/pipit", manual / "pipit.bash")
    put(tree, "usr/share/fish/vendor_completions.d/pipit.fish", manual / "pipit.fish")
    put(tree, "usr/share/zsh/vendor-completions/_pipit", manual / "_pipit")
    put(tree, "usr/share/doc/pipit/copyright", BOARDS / "debian/copyright")
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        put(tree, f"usr/share/doc/pipit/{page.relative_to(ROOT)}", page)


def write_tarball(tree: Path, tarball: Path) -> None:
    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = "root"
        return entry

    top = tarball.name.removesuffix(".tar.gz")
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(tree, top, filter=as_root)
        archive.add(ROOT / "LICENSE", f"{top}/LICENSE", filter=as_root)


def write_deb(tree: Path, board: Board, version: str, deb: Path) -> None:
    debian = BOARDS / "debian"
    control = Template((debian / "control").read_text())
    [maintainer] = [line.removeprefix("Maintainer: ") for line in control.template.splitlines() if line.startswith("Maintainer: ")]
    date = formatdate(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time())).replace("-0000", "+0000")
    changelog = f"pipit ({version}) stable; urgency=medium\n\n  * Built from the source at this version.\n\n -- {maintainer}  {date}\n"
    put(tree, "usr/share/doc/pipit/changelog.gz", changelog.encode())
    put(tree, "usr/share/lintian/overrides/pipit", debian / "lintian-overrides")
    # Debian 11 and 12 and their tools know units only there.
    shutil.move(tree / "usr/lib", tree / "lib")

    files = sorted(file for file in tree.rglob("*") if file.is_file())
    size_kib = sum(-(-file.stat().st_size // 1024) for file in files)
    sums = [
        f"{hashlib.md5(file.read_bytes()).hexdigest()}  {file.relative_to(tree)}\n" for file in files if tree / "etc" not in file.parents
    ]
    fields = control.substitute(version=version, architecture=board.architecture, size_kib=size_kib, board=board.name)
    put(tree, "DEBIAN/control", fields.encode())
    put(tree, "DEBIAN/md5sums", "".join(sums).encode())
    put(tree, "DEBIAN/conffiles", debian / "conffiles")
    for script in ("postinst", "prerm", "postrm"):
        put(tree, f"DEBIAN/{script}", debian / script, 0o755)
    if board.target.startswith("armv7"):
        put(tree, "DEBIAN/preinst", debian / "preinst-armv7", 0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "--build", tree, deb], stdout=subprocess.DEVNULL, check=True)


def write_checksums(files: list[Path], sums: Path) -> None:
    def line(file: Path) -> str:
        with file.open("rb") as content:
            return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}\n"

    sums.write_text("".join(map(line, files)))

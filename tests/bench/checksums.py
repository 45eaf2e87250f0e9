"""The instructions that each way to a batch's checksum takes for a byte, counted under qemu. It fails unless pipit's takes the fewest."""

import subprocess
import sys
from pathlib import Path

from bench import report
from rig.paths import ROOT

BUILDS = {
    "ARMv6": ("arm-unknown-linux-musleabihf", "arm1176"),
    "ARMv7": ("armv7-unknown-linux-musleabihf", "cortex-a7"),
    "aarch64": ("aarch64-unknown-linux-musl", "cortex-a53"),
}
WAYS = ("pipit", "crc32c", "crc, 16 tables", "crc, 1 table")
_BYTES = 60_013
# With one instruction in each block and no jumps between them, qemu logs a line for each that it runs.
_TRACING = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1", "QEMU_LOG": "exec,nochain", "PATH": "/usr/bin"}


def _run(program: Path, cpu: str, way: str, size: int) -> tuple[bytes, int]:
    done = subprocess.run([ROOT / ".cargo/run-on", cpu, program, way, str(size)], env=_TRACING, capture_output=True, check=True)
    return done.stdout, done.stderr.count(b"Trace ")


def main() -> None:
    results = {}
    for build, (target, cpu) in BUILDS.items():
        program = Path(sys.argv[1]) / target / "release/checksums"
        runs = {way: _run(program, cpu, way, _BYTES) for way in WAYS}
        if len({checksum for checksum, _ in runs.values()}) > 1:
            sys.exit(f"on {build} the checksums differ")
        results[build] = {way: (count - _run(program, cpu, way, 0)[1]) / _BYTES for way, (_, count) in runs.items()}
    print(f"Instructions for each byte\n\n{report.table(results, ratios=False)}")
    if slow := [build for build, counts in results.items() if not 0 < counts["pipit"] <= min(counts.values()) * 1.01]:
        sys.exit(f"pipit does not take the quickest way on {', '.join(slow)}")


if __name__ == "__main__":
    main()

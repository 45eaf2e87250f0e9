"""The three ARM builds, each under qemu on the oldest CPU that it serves."""

import re
import struct
import subprocess
from collections import Counter

import pytest

from rig.paths import ROOT
from rig.pipit import running_cluster, running_node
from rig.topics import create_topic
from system import stock
from system.main_job import run_main_job
from system.records import assert_once_and_in_order, generate_records

pytestmark = pytest.mark.arm

CPUS = {"armv6": "arm1176", "armv7": "cortex-a7", "aarch64": "cortex-a53"}


@pytest.fixture
def builds(binaries):
    return [[str(ROOT / ".cargo/run-on"), cpu, str(binaries / name)] for name, cpu in CPUS.items()]


@pytest.mark.parametrize("name", CPUS)
def test_the_build_is_static(binaries, name):
    elf = (binaries / name).read_bytes()
    is_64_bit = elf[4] == 2
    machine, table, entry_size, entries = struct.unpack_from("<18xH12xQ14xHH" if is_64_bit else "<18xH8xI10xHH", elf)
    assert machine == (183 if name == "aarch64" else 40)
    segment_types = {struct.unpack_from("<I", elf, table + entry * entry_size)[0] for entry in range(entries)}
    loadable, interpreter = 1, 3
    assert loadable in segment_types
    assert interpreter not in segment_types


AFTER_ARMV6 = re.compile(
    r"(mov[wt]|[sd]mb|[di]sb|[su]bfx|bf[ic]|rbit|mls|[su]div|pli|pldw|lda|stl|crc32|cbn?z|it[te]*\b|aes|sha\d|vfn?m[as])"
    r"|\w+\.[wn]\s"  # Thumb-2
    r"|v\S+\s.*\b(q\d+|d1[6-9]|d[23]\d)\b|v(?!cvt|mov\.32)\w+\.[isup]?\d|v(eor|and|orr)\s"  # NEON
    r"|vmov\w*\.f\d+\s.*#"  # VFPv3
)

CHOSEN_AT_RUN_TIME = re.compile(
    r"__a_\w+_v7"  # musl's atomics
    r"|ring_core_\w+(neon|NEON|bsaes|vpaes)\w*|_(bsaes|vpaes)_\w+|\._(end|\w+loop2?|skippostcopy)"  # ring's NEON, and labels in its X25519
    r"|_ZN9libunwind13Registers_arm\d+(save|restore)VFPv3EPv"  # for frames that used those registers
)


def functions_with_newer_instructions(binary):
    listing = subprocess.check_output(["arm-linux-gnueabihf-objdump", "--disassemble", "--no-show-raw-insn", binary], text=True)
    found, function = Counter(), None
    for line in listing.splitlines():
        if line.endswith(">:"):
            function = line[line.index("<") + 1 : -2]
        elif AFTER_ARMV6.match(line.partition(":\t")[2]):
            found[function] += 1
    return found


def test_the_armv6_build_has_no_newer_instruction(binaries):
    """But for routines that run only when the kernel says that the CPU has more."""
    # That build has no symbols, so its instructions are counted, to show that the search finds them.
    assert functions_with_newer_instructions(binaries / "armv7").total() > 10_000
    found = functions_with_newer_instructions(binaries / "armv6")
    assert {name for name in found if not CHOSEN_AT_RUN_TIME.fullmatch(name)} == set()


def test_three_architectures_do_the_main_job_as_one_cluster(builds, lines, tmp_path):
    with running_cluster(builds, tmp_path) as cluster:
        run_main_job(cluster, lines)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_data_folder_moves_between_architectures(builds, ending, topic, tmp_path):
    """A stop leaves the records in segments, and a kill leaves them in the journal."""
    records = generate_records(3000)
    with running_node(builds[0], tmp_path) as node:
        create_topic(node.address, topic)
        for turn, next_build in enumerate([*builds[1:], builds[0]], start=1):
            stock.write(node.address, topic, records[(turn - 1) * 1000 : turn * 1000])
            getattr(node, ending)()
            node.switch_to(next_build)
            node.start()
            assert_once_and_in_order(stock.read(node.address, topic), records[: turn * 1000])
        assert node.stop() == 0

    reports = []
    for build in builds:
        node.switch_to(build)
        reports.append(node.inspect())
    assert reports[0] == reports[1] == reports[2]
    assert reports[0]["problems"] == []

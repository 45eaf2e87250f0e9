"""What docs/kafka.md says is served."""

import re

from rig.paths import ROOT

MANUAL = ROOT / "docs/kafka.md"


def documented_versions() -> dict[str, range]:
    rows = re.findall(r"^\| (\w+) \| (\d+)(?: to (\d+))? \|", MANUAL.read_text(), re.MULTILINE)
    return {api: range(int(first), int(last or first) + 1) for api, first, last in rows}

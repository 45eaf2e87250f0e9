"""Plants each bug in turn, and expects the simulator's random seeds to fail for it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SEEDS = 3000

# Each is a file, the text in it, and what that becomes.
BUGS = {
    "an ack before the flush": (
        "src/store/logs.rs",
        "log.tail.push(bytes.clone());",
        "log.tail.push(bytes.clone()); log.flushed = log.summary.end;",
    ),
    "a skipped epoch check": ("src/replica/leading.rs", "shared_epoch != last_epoch || shared_end < end", "summary.end < end"),
    "a watermark that moves below the minimum": ("src/replica/leader.rs", "self.in_sync_count >= self.min_in_sync", "self.min_in_sync > 0"),
    "a stale replica elected": ("src/cluster/election.rs", "first_live_of(&self.eligible)", "first_live_of(&self.replicas)"),
    "a retry stored again": (
        "src/store/producers.rs",
        "Sequencing::Retry { base_offset: old.base_offset }",
        "{ _ = old; Sequencing::Next }",
    ),
    "a move that drops the old copies first": (
        "src/cluster/moves.rs",
        "count(&adding) == adding.len()",
        "adding.len() < 99 || count(&adding) == adding.len()",
    ),
    "a transaction read before it ends": ("src/store/summary.rs", "first.max(self.start)", "first.max(self.watermark)"),
    "a decision that is not written": (
        "src/txn/coordinator.rs",
        "self.decided.push_back((self.changes, id.clone()));",
        "self.decided.push_back((0, id.clone())); self.dirty.remove(id); self.dirty.insert(String::new().into());",
    ),
    "a late EndTxn taken for the next": ("src/txn/coordinator.rs", "if !is_repeat || spare_id.is_none() {", "if spare_id.is_none() {"),
    "a commit from a dropped member": (
        "src/group/membership.rs",
        "match consumers.admit_commit(member_id, generation, parts) {",
        "match consumers.admit_commit(member_id, generation, parts).or(Ok(())) {",
    ),
}


def first_failure(copy: Path) -> str | None:
    test = ["cargo", "test", "--locked", "--test", "sim"]
    subprocess.run([*test, "--no-run", "--quiet"], cwd=copy, check=True)
    environment = os.environ | {"PIPIT_SIM_SEEDS": str(SEEDS), "RUST_BACKTRACE": "0"}
    result = subprocess.run([*test, "no_seed_loses"], cwd=copy, env=environment, capture_output=True, text=True, check=False)
    found = re.search(r"panicked at .*\n(.*)\n(?:.*\n)*?that was (seed \d+)", result.stdout)
    return f"{found[2]}: {found[1][:120]}" if found else None


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "pipit"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", "target"), copy_function=shutil.copy)
        for name, (path, sound, planted) in BUGS.items():
            source = (copy / path).read_text()
            if source.count(sound) != 1:
                sys.exit(f"{path} no longer has exactly one {sound!r}; plant {name} anew")
            (copy / path).write_text(source.replace(sound, planted))
            failure = first_failure(copy)
            (copy / path).write_text(source)
            print(f"{name}: {f'caught by {failure}' if failure else 'MISSED'}", flush=True)
            missed += not failure
    return missed


if __name__ == "__main__":
    sys.exit(main())

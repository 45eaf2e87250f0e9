"""A lone broker finds one of its files damaged after a crash."""

import subprocess

import pytest

from rig.pipit import run, running_node
from rig.waiting import wait_for
from system.damage import DAMAGES, KINDS, SETTINGS, TOPIC, History
from system.stock import read_log


@pytest.fixture
def node(pipit, tmp_path):
    with running_node(pipit, tmp_path, SETTINGS) as started:
        yield started


@pytest.fixture
def history(node):
    history = History([node])
    history.fill_segments()
    assert node.stop() == 0
    node.start()
    history.fill_journal()
    node.kill()
    return history


def check_recovery(node, history, destroyed):
    def check_served():
        served = {place: value for place, (_key, value) in read_log(node.address, TOPIC)}
        wrong = [place for place, value in served.items() if history.values.get(place) != value]
        assert wrong == []
        missing = history.values.keys() - served.keys()
        assert missing == destroyed

    node.start()
    check_served()
    last_before = max(history.values)
    assert min(history.write(1, 300)) > last_before
    assert node.stop() == 0

    report = node.inspect()
    assert report["problems"] == []
    [lost] = [partition["lost"] for partition in report["partitions"] if partition["topic"] == TOPIC]
    reported = {place for place in history.values if any(start <= place[1] < end for start, end in lost)}
    assert reported == destroyed
    assert ("may be lost" in node.log.read_text()) == bool(destroyed)

    node.start()
    check_served()


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("kind", KINDS)
def test_it_starts_and_loses_only_what_was_destroyed(node, history, kind, how):
    destroyed = history.damage(node, kind, how)
    assert bool(destroyed) == (kind in ("journal", "log"))
    check_recovery(node, history, destroyed)


@pytest.mark.parametrize("how", DAMAGES)
def test_the_same_for_the_segment_that_takes_appends(node, history, how):
    check_recovery(node, history, history.damage(node, "log", how, segment=-1))


def test_the_scrub_sets_bad_bytes_aside_and_rebuilds_an_index_with_no_reader(node, history):
    [index], [segment] = history.files(node, "index", segment=0), history.files(node, "log")
    sound_index = index.read_bytes()
    history.damage(node, "index", "zeroed", segment=0)
    sound_segment = segment.read_bytes()
    history.damage(node, "log", "flipped")
    damaged = segment.read_bytes()
    flipped = next(position for position, (old, new) in enumerate(zip(sound_segment, damaged, strict=True)) if old != new)

    node.start()
    wait_for("the loss to be logged", lambda: "may be lost" in node.log.read_text())
    wait_for("the index to be rebuilt", lambda: index.exists() and index.read_bytes() == sound_index)
    assert node.stop() == 0
    set_aside = [file.read_bytes() for file in (node.data_dir / "damaged").rglob("*") if file.is_file()]
    assert any(damaged[flipped - 50 : flipped + 50] in content for content in set_aside)


def test_inspect_names_damage_and_prints_what_is_sound_in_a_file(node, history):
    [segment] = history.files(node, "log")
    sound = run(node.binary, "inspect", str(segment), "--json").splitlines()
    history.damage(node, "log", "flipped")
    for path, problem in ((node.data_dir, b"are damaged in logs/"), (segment, b"is damaged at bytes")):
        result = subprocess.run([*node.binary, "inspect", path, "--json"], capture_output=True, check=False)
        assert (result.returncode, problem in result.stdout + result.stderr) == (1, True)
    assert len(set(sound) - set(result.stdout.splitlines())) == 1

"""The checker finds each kind of problem, and none in a sound history."""

import pytest

from system.cluster.history import History, check, describe

A, B, C, D = ((0, 0), b"a"), ((0, 1), b"b"), ((0, 2), b"c"), ((1, 0), b"d")
LOG = [A, B, D, C]


def kinds(log=LOG, **changes):
    sound = {"sent": [b"a", b"b", b"c", b"d"], "acknowledged": [A, B, C, D]}
    return {problem.kind for problem in check(History(**sound | changes), log)}


@pytest.mark.parametrize("assignments", [None, [[A, D, B, C]], [[A, B], [D], [B, C]]], ids=["no group", "steady", "rebalanced"])
def test_a_sound_history(assignments):
    assert kinds(assignments=assignments) == set()


def test_a_gap_in_the_offsets_is_no_skip():
    log = [A, B, ((0, 9), b"c"), D]
    assert kinds(log, acknowledged=log, assignments=[log]) == set()


def test_an_acknowledgement_without_an_offset_needs_only_its_value():
    acknowledged = [A, ((0, -1), b"b"), ((0, -1), b"c"), D]
    assert kinds(acknowledged=acknowledged) == set()
    assert kinds([A, B, D], acknowledged=acknowledged) == {"lost write"}


def test_a_lost_write():
    assert kinds([A, B, D]) == {"lost write"}
    assert kinds([A, B, ((0, 3), b"c"), D]) == {"lost write"}


def test_a_record_that_was_polled_and_then_lost():
    assert kinds(assignments=[[A, B, C, D, ((1, 1), b"e")]]) == {"lost write"}


def test_a_duplicate():
    assert kinds([*LOG, ((0, 3), b"b")]) == {"duplicate"}


def test_a_record_that_nobody_sent():
    assert kinds([*LOG, ((0, 3), b"e")]) == {"never sent"}


def test_writes_out_of_order():
    assert kinds(sent=[b"b", b"a", b"c", b"d"]) == {"reordered write"}


def test_two_values_at_one_offset():
    assert kinds(assignments=[LOG, [((0, 1), b"c")]]) == {"two values at one offset"}
    assert kinds(acknowledged=[A, B, ((0, 1), b"c"), D]) == {"two values at one offset", "lost write"}


@pytest.mark.parametrize("assignments", [[[A, C, D], [B]], [[A, D], [C]], [[B, C, D]]], ids=["within", "between", "at the start"])
def test_a_skipped_poll(assignments):
    assert kinds(assignments=assignments) == {"skipped poll"}


@pytest.mark.parametrize("polls", [[A, B, A, B, C, D], [A, B, B, C, D]])
def test_a_reordered_poll(polls):
    assert kinds(assignments=[polls]) == {"reordered poll"}


def test_a_failed_write():
    assert kinds(acknowledged=[A, B, C], failed=[(b"d", "out of order")]) == {"failed write"}


def test_no_progress():
    assert kinds([A, B, C], acknowledged=[A, B, C]) == {"no progress"}
    assert kinds(assignments=[[A, B, D]]) == {"no progress"}
    assert kinds(assignments=[]) == {"no progress"}
    assert kinds(stalls=["gave up waiting"]) == {"no progress"}


def test_the_report_names_the_record():
    report = describe(check(History([b"b"], [B]), []))
    assert report == "lost write: 1\n  b'b' was acknowledged at offset 1 of partition 0, and is not there"

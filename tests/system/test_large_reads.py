"""A fetch does not read from the card what it has no room to send."""

from pathlib import Path

from rig.batches import batch_of, headers, produce
from rig.calls import call
from rig.crowds import TOPIC, prepare
from rig.wire import Connection


def read_so_far(node):
    return int(Path(f"/proc/{node.process.pid}/io").read_text().split("rchar:")[1].split()[0])


def test_a_batch_that_does_not_fit_is_not_read(node):
    prepare(node.address)
    batch = batch_of(bytes(1_000_000))
    with Connection(node.address) as connection:
        assert {produce(connection, TOPIC, batch)[0] for _ in range(3)} == {0}
    node.stop()
    node.start()
    prepare(node.address)
    # The first takes one batch and leaves the next; the others have room for none.
    partitions = [{"fetch_offset": offset, "partition_max_bytes": room} for offset, room in ((0, 1 << 20), (1, 500_000), (2, 500_000))]
    with Connection(node.address) as connection:
        before = read_so_far(node)
        [answer] = call(connection, "Fetch", 12, topics=[{"topic": TOPIC, "partitions": partitions}])["responses"]
        read = read_so_far(node) - before
    assert [(each["error_code"], len(headers(each["records"]))) for each in answer["partitions"]] == [(0, 1), (0, 0), (0, 0)]
    assert len(batch) < read < 1.5 * len(batch)

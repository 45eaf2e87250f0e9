"""Three gateways and an Apache Kafka, each in a network namespace of its own, while the link and the processes fail."""

import time

from rig.apache_kafka import ApacheKafka
from rig.calls import call
from rig.network import private_network
from rig.site import empty_site, kill_together, start_together
from rig.topics import create_topic
from rig.uplink import uplink_status, wait_for_topic, wait_for_uplink, wait_until_sent
from rig.waiting import wait_for
from rig.wire import Connection
from system import stock
from system.records import assert_once_and_in_order, keyed

TOPIC, FAR_TOPIC = "readings", "site42.readings"
TRANSACTIONAL_ID_NOT_FOUND = 105
FORGETFUL = {
    "transactional.id.expiration.ms": "3000",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    "producer.id.expiration.ms": "3000",
    "producer.id.expiration.check.interval.ms": "500",
    "offsets.retention.minutes": "1",
    "transaction.state.log.num.partitions": "1",
    # So that the positions are compacted too.
    "log.roll.ms": "1000",
    "log.cleaner.backoff.ms": "200",
    "log.cleaner.min.cleanable.ratio": "0.01",
    # A killed broker's successor waits for this.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
}
# With this interval the site never notes its own progress, so every restart rests on the far side's positions alone.
UPLINK = {"priority": TOPIC, "interval": "1h", "prefix": "site42.", "timeout": "2s", "transaction_timeout": "4s"}


def has_forgotten(kafka, cluster_id):
    with Connection(kafka.address) as connection:
        [state] = call(connection, "DescribeTransactions", 0, transactional_ids=[f"site42.pipit-{cluster_id}"])["transaction_states"]
        [topic] = call(connection, "DescribeProducers", 0, topics=[{"name": FAR_TOPIC, "partition_indexes": [0, 1, 2, 3]}])["topics"]
    return state["error_code"] == TRANSACTIONAL_ID_NOT_FOUND and not any(each["active_producers"] for each in topic["partitions"])


def test_each_reading_arrives_once_and_in_order(pipit, tmp_path, lines):
    records = keyed(lines)
    shares = [records[len(records) * share // 40 : len(records) * (share + 1) // 40] for share in range(40)]
    with private_network() as network, empty_site(pipit, tmp_path, network) as site:
        central = network.add_host()
        kafka = ApacheKafka(tmp_path, FORGETFUL, host=central)
        with kafka.killed_at_exit():
            kafka.spawn()
            site.settings = {f"uplink.{key}": value for key, value in {**UPLINK, "bootstrap": kafka.address}.items()}
            site.grow(3)
            kafka.wait_until_ready()
            create_topic(site.addresses[0], TOPIC)
            create_topic(kafka.address, FAR_TOPIC, 4, settings={"retention.ms": -1})
            gateways, writer = list(site.hosts.values()), stock.Writer(site.bootstrap, TOPIC)

            def witness():
                return next(node for node in site.nodes if node.running)

            def forwarder():
                node_id = uplink_status(witness())["forwarder"]
                return next(node for node in site.nodes if node.node_id == node_id)

            def produce_around(fault):
                """The fault lands while records are on their way."""
                for step in range(4):
                    writer.send(shares.pop(0))
                    if step == 2:
                        fault()
                    time.sleep(0.02)
                writer.flush()

            def drain():
                wait_until_sent(witness(), TOPIC, writer.sent)

            def wait_for_backlog():
                return wait_for_topic("an honest status", witness(), TOPIC, lambda now: now["failing"] and now["backlog"])

            produce_around(lambda: None)
            drain()
            for fault in (
                lambda: network.split(gateways, [central]),
                lambda: network.drop([central], gateways),
                lambda: network.drop(gateways, [central]),
            ):
                produce_around(fault)
                assert "does not answer" in wait_for_backlog()["last_error"]
                network.heal()
                drain()

            for _ in range(2):
                victim = forwarder()
                produce_around(victim.kill)
                drain()
                victim.start()
                site.settle()

            produce_around(kafka.kill)
            wait_for_backlog()
            kafka.start()
            drain()

            # The site stays up through the expiry, and then it does not.
            cluster_id = uplink_status(witness())["cluster_id"]
            wait_for("Kafka to forget the site", lambda: has_forgotten(kafka, cluster_id))
            produce_around(lambda: None)
            drain()
            produce_around(lambda: network.split(gateways, [central]))
            kill_together(site.nodes)
            start_together(site.nodes)
            produce_around(lambda: None)
            wait_for("Kafka to forget the site", lambda: has_forgotten(kafka, cluster_id))
            assert wait_for_backlog()["records_sent"] < len(records) // 2
            network.heal()
            drain()

            assert not shares
            report = wait_for_uplink("a clean status", witness(), lambda now: not now["error"])
            assert (report["delivery"], report["dropped"], report["notices"]) == ("exactly-once", 0, [])
            assert_once_and_in_order(stock.read(kafka.address, FAR_TOPIC, len(records)), records)

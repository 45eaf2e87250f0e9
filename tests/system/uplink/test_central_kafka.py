"""What arrives at Apache Kafka, and what is reported when it does not."""

import ctypes
import json
import subprocess
import time
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from rig.access import ALL, DENY, PREFIXED, READ, TOPIC, TRANSACTIONAL_ID, WRITE, Acl, add_acls, remove_acls
from rig.calls import call
from rig.clock import YEAR_SECONDS, WallClock
from rig.pipit import clean_env, run
from rig.topics import create_topic, metadata
from rig.uplink import uplink_status, wait_for_topic, wait_for_uplink, wait_until_sent
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system import stock
from system.records import assert_once_and_in_order, generate_records
from system.uplink.conftest import HOSTED

RECORDS = generate_records(300)
IN_2013, IN_2100 = 1_386_000_000_000, 4_102_444_800_000


def send(node, topic, *messages, **settings):
    producer = Producer({"bootstrap.servers": node.address, "enable.idempotence": "true", **settings})
    for message in messages:
        producer.produce(topic, **message)
    assert producer.flush(PATIENCE_SECONDS) == 0


def read(address, topic, count):
    """That many committed messages of partition 0."""
    wait_for(f"the topic {topic}", lambda: topic in metadata(address).topics)
    messages = []
    with closing(Consumer({"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": "false"})) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        wait_for(f"{count} messages", lambda: messages.extend(consumer.consume(count - len(messages), 0.05)) or len(messages) == count)
    assert not any(message.error() for message in messages)
    return messages


def delete_topic(address, topic):
    with Connection(address) as connection:
        assert call(connection, "DeleteTopics", 5, topic_names=[topic], timeout_ms=60_000)["responses"][0]["error_code"] == 0
    wait_for(f"{topic} to go", lambda: topic not in metadata(address).topics)


def assert_forwards(gateway, node, topic="readings"):
    stock.write(node.address, topic, RECORDS)
    wait_until_sent(node, topic, len(RECORDS))
    assert_once_and_in_order(stock.read(gateway.far, gateway.prefix + topic, len(RECORDS)), RECORDS)


def assert_forwards_at_least_once(gateway, node, topic="readings"):
    """Repeats are dropped as docs/uplink.md says. They come when Kafka has opened only some partitions of a new topic."""
    stock.write(node.address, topic, RECORDS)
    wait_until_sent(node, topic, len(RECORDS))
    highest, records = {}, []
    for message in map(json.loads, run(node.binary, "consume", gateway.prefix + topic, "--json", "-b", gateway.far).splitlines()):
        source, offset = (header["value"] for header in message["headers"])
        if int(offset) > highest.get((message["partition"], source), -1):
            highest[message["partition"], source] = int(offset)
            records.append((message["key"].encode(), message["value"].encode()))
    assert_once_and_in_order(records, RECORDS)


def test_committed_records_arrive_unchanged_and_old_ones_stay(gateway):
    gateway.allow_all()
    node = gateway.start(topics="sensors.*")
    create_topic(node.address, "sensors.heat", 1)
    stock.write(node.address, "private", RECORDS)
    sent = [
        {"key": b"k", "value": b"\xff\x00", "timestamp": IN_2013, "headers": [("unit", b"C"), ("unit", None)]},
        {"key": None, "value": b"", "timestamp": IN_2100, "headers": None},
        {"key": b"", "value": None, "timestamp": 1, "headers": None},
    ]
    send(node, "sensors.heat", *sent[:2], **{"compression.type": "zstd"})
    producer = Producer({"bootstrap.servers": node.address, "transactional.id": "local"})
    producer.init_transactions()
    for message, end in [({"value": b"aborted"}, producer.abort_transaction), (sent[2], producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce("sensors.heat", **message)
        producer.flush()
        end()
    state = wait_for_topic("all to be sent", node, "sensors.heat", lambda now: now["records_sent"] == 3 and now["backlog"] == 0)
    # Several rounds of Kafka's retention.
    time.sleep(1)
    arrived = read(gateway.far, gateway.prefix + "sensors.heat", 3)
    assert [{"key": it.key(), "value": it.value(), "timestamp": it.timestamp()[1], "headers": it.headers()} for it in arrived] == sent
    assert {name for name in metadata(gateway.far).topics if name.startswith(gateway.prefix)} == {
        gateway.prefix + name for name in ("sensors.heat", "pipit-positions")
    }
    assert (state["failing"], state["oldest_unsent_seconds"], state["dropped"]) == (False, None, 0)
    assert state["last_success_ms"] == pytest.approx(time.time() * 1000, abs=PATIENCE_SECONDS * 1000)
    assert "node 101 forwards, exactly-once" in run(node.binary, "uplink", "status", "-b", node.address).decode()


def test_a_certificate_or_a_plain_password_lets_a_site_in(gateway, central):
    gateway.allow_all("User:CN=site")
    gateway.allow_all(HOSTED.principal)
    certified = {"bootstrap": central.kafka.listeners["certified"], "user": None, "password": None}
    assert_forwards(gateway, gateway.start(101, **certified, certificate=central.folder / "site.pem", compression="zstd"), "first")
    assert_forwards(gateway, gateway.start(102, user=HOSTED.name, password=HOSTED.password, mechanism="PLAIN", compression="lz4"), "second")


def test_sites_share_a_topic_and_report_their_status(gateway):
    shared, sites = gateway.prefix + "readings", gateway.prefix + "sites"
    gateway.allow_all()
    create_topic(gateway.far, shared, 1)
    origins = [gateway.prefix + name for name in ("north", "south")]
    for node_id, origin in enumerate(origins):
        node = gateway.start(node_id, prefix=None, origin=origin, status_topic=sites, status_interval="1s")
        send(node, shared, {"value": origin.encode()})
        wait_until_sent(node, shared, 1)
    assert [(it.value(), it.headers()) for it in read(gateway.far, shared, 2)] == [
        (origin.encode(), [("pipit.origin", origin.encode())]) for origin in origins
    ]

    def sent_by_site():
        latest = {key.decode(): json.loads(value) for key, value in stock.read(gateway.far, sites)}
        return {site: [topic["records_sent"] for topic in report["topics"]] for site, report in latest.items()}

    wait_for("both sites' status", lambda: sent_by_site() == {origin: [1] for origin in origins})


def test_without_the_right_to_transactions_it_says_at_least_once(gateway):
    add_acls(gateway.far, gateway.login.principal, Acl(ALL, TOPIC, gateway.prefix, PREFIXED))
    node = gateway.start()
    assert_forwards_at_least_once(gateway, node)
    report = uplink_status(node)
    assert (report["delivery"], "TRANSACTIONAL_ID_AUTHORIZATION_FAILED" in report["delivery_reason"]) == ("at-least-once", True)
    [first] = read(gateway.far, gateway.prefix + "readings", 1)
    assert [name for name, _value in first.headers()] == ["pipit.source", "pipit.offset"]

    strict = gateway.start(102, delivery="exactly-once")
    wait_for_uplink("a refusal", strict, lambda now: "Write on that transactional id" in (now["error"] or ""))
    add_acls(gateway.far, gateway.login.principal, Acl(WRITE, TRANSACTIONAL_ID, gateway.prefix, PREFIXED))
    assert_forwards(gateway, strict, "later")


def test_each_way_of_not_getting_in_is_named_and_nothing_is_lost(gateway, central, authority):
    gateway.allow_all()
    node = None
    for changes, cause in [
        ({"password": "a wrong one"}, "the name or the password is wrong"),
        ({"user": None, "password": None}, "set uplink.user and uplink.password"),
        ({"ca": None}, "set uplink.tls = true"),
        ({"ca": authority.ca}, "name its own with uplink.ca"),
        ({"ca": None, "tls": "true"}, "name its own with uplink.ca"),
        ({"ca": "missing.pem"}, "there is no such file"),
        ({"bootstrap": central.kafka.address}, "it does not use TLS on that port"),
    ]:
        is_first, node = node is None, gateway.start(**changes)
        if is_first:
            stock.write(node.address, "readings", RECORDS)
        state = wait_for_topic("the cause", node, "readings", lambda now: now["failing"])
        assert (cause in state["last_error"], state["backlog"], state["last_success_ms"]) == (True, len(RECORDS), None), state
        assert cause in node.log.read_text()
        assert node.stop() == 0
    assert "a wrong one" not in node.log.read_text()
    wait_until_sent(gateway.start(), "readings", len(RECORDS))
    assert_once_and_in_order(stock.read(gateway.far, gateway.prefix + "readings", len(RECORDS)), RECORDS)


def test_a_wrong_date_is_named_if_it_stands_in_the_way(gateway):
    gateway.allow_all()
    node = gateway.make()
    clock = WallClock(node)
    clock.shift(50 * YEAR_SECONDS)
    node.start()
    error = wait_for_uplink("the cause", node, lambda now: "certificate" in (now["error"] or ""))["error"]
    assert f"has expired; renew it, or check this machine's date, which is in {clock.year()}" in error
    clock.set_to_1970()
    # pipit believes the date only on the kernel's word, which a test cannot change.
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) in range(5):
        wait_for_uplink("the cause", node, lambda now: "not valid yet; check this machine's date, which is in 1970" in now["error"])
        clock.shift(0)
    else:
        wait_for_uplink("a session in 1970", node, lambda now: now["delivery"] == "exactly-once")
        assert clock.year() == 1970
    assert_forwards(gateway, node)


def test_without_the_right_to_read_its_positions_it_says_at_least_once(gateway):
    gateway.allow_all()
    remove_acls(gateway.far, gateway.login.principal, Acl(READ, TOPIC, gateway.prefix, PREFIXED))
    node = gateway.start()
    assert_forwards_at_least_once(gateway, node)
    assert "give this site's user Read on it" in uplink_status(node)["delivery_reason"]


def test_a_denied_topic_waits_and_the_others_go_on(gateway):
    gateway.allow_all()
    node = gateway.start()
    assert_forwards(gateway, node, "secret")
    denial = Acl(WRITE, TOPIC, gateway.prefix + "secret", permission=DENY)
    add_acls(gateway.far, gateway.login.principal, denial)
    stock.write(node.address, "secret", RECORDS)
    assert_forwards(gateway, node, "open")
    state = wait_for_topic("the cause", node, "secret", lambda now: now["failing"])
    assert ("TOPIC_AUTHORIZATION_FAILED" in state["last_error"], state["backlog"]) == (True, len(RECORDS))
    remove_acls(gateway.far, gateway.login.principal, denial)
    assert not wait_until_sent(node, "secret", 2 * len(RECORDS))["failing"]
    assert_once_and_in_order(stock.read(gateway.far, gateway.prefix + "secret", 2 * len(RECORDS)), 2 * RECORDS)


def test_topics_that_are_deleted_and_made_again_are_reported(gateway):
    gateway.allow_all()
    node, far_topic = gateway.start(), gateway.prefix + "readings"

    def wait_for_notice(text):
        wait_for_uplink(text, node, lambda now: any(text in notice for notice in now["notices"]))

    assert_forwards(gateway, node)
    for round_number, is_made_again in enumerate([True, False], start=1):
        delete_topic(gateway.far, far_topic)
        if is_made_again:
            create_topic(gateway.far, far_topic, 2)
        stock.write(node.address, "readings", RECORDS)
        wait_for_notice(f"has been deleted and made again; the first {round_number * len(RECORDS)} records")
        wait_until_sent(node, "readings", (round_number + 1) * len(RECORDS))
        assert_once_and_in_order(stock.read(gateway.far, far_topic, len(RECORDS)), RECORDS)

    delete_topic(gateway.far, gateway.prefix + "pipit-positions")
    denial = Acl(WRITE, TOPIC, far_topic, permission=DENY)
    add_acls(gateway.far, gateway.login.principal, denial)
    send(node, "readings", *[{"value": b"unsent", "partition": 1}] * 7)
    wait_for_notice("has lost records or been made again")
    wait_for_topic("a backlog", node, "readings", lambda now: now["backlog"] == 7)
    delete_topic(node.address, "readings")
    wait_for_notice('topic "readings" was deleted on this site with 7 offsets unsent')
    remove_acls(gateway.far, gateway.login.principal, denial)
    stock.write(node.address, "readings", RECORDS)
    wait_until_sent(node, "readings", len(RECORDS))
    assert uplink_status(node)["dropped"] == 7
    assert_once_and_in_order(stock.read(gateway.far, far_topic, 2 * len(RECORDS)), 2 * RECORDS)


def test_a_refused_record_stops_its_partition_or_becomes_a_dead_letter(gateway):
    gateway.allow_all()
    node = gateway.start(compression="none")
    refused = {
        "large": ({"max.message.bytes": 2000}, {"value": bytes(3000)}, "MESSAGE_TOO_LARGE"),
        "early": ({}, {"value": b"from 2100", "timestamp": IN_2100}, "INVALID_TIMESTAMP"),
        "keyless": ({"cleanup.policy": "compact"}, {"value": b"no key"}, "INVALID_RECORD"),
    }
    sound = [{"key": key, "value": value} for key, value in RECORDS[:40]]
    for topic, (settings, message, _code) in refused.items():
        create_topic(gateway.far, gateway.prefix + topic, 1, settings=settings)
        create_topic(node.address, topic, 1)
        send(node, topic, *sound[:20], message, *sound[20:])
    for topic, (_settings, _message, code) in refused.items():
        state = wait_for_topic("the cause", node, topic, lambda now: now["failing"] and now["backlog"] == 21)
        assert ("offset 20 of partition 0" in state["last_error"], code in state["last_error"]) == (True, True), state
    assert_forwards(gateway, node, "other")

    assert node.stop() == 0
    node = gateway.start(compression="none", dead_letter_topic="refused")
    for topic in refused:
        assert wait_until_sent(node, topic, 40)["dead_letters"] == 1
        assert stock.read(gateway.far, gateway.prefix + topic, 40) == RECORDS[:40]
    letters = {dict(it.headers())["pipit.topic"].decode(): it for it in read(node.address, "refused", 3)}
    for topic, (_settings, message, code) in refused.items():
        headers = dict(letters[topic].headers())
        assert (letters[topic].value(), headers["pipit.offset"], code.encode() in headers["pipit.cause"]) == (message["value"], b"20", True)
    assert "refused" not in uplink_status(node)["topics"]


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("topics = ['a']", "uplink.bootstrap is missing"),
        ("bootstrap = 'far'", "uplink.topics is missing"),
        ("bootstrap = 'far'\ntopics = ['sensors*']", "write .* for any text"),
        ("bootstrap = 'far'\ntopics = 'a'\nuser = 'me'", "give both"),
        ("bootstrap = 'far'\ntopics = 'a'\nmax_rate = '2 Mb/s'", '"2 Mbit/s"'),
        ("bootstrap = 'far'\ntopics = 'a'\nca = '/dev/null'", "cannot use uplink.ca (/dev/null)"),
    ],
)
def test_a_mistake_in_the_settings_is_named(pipit, tmp_path, section, cause):
    (file := tmp_path / "pipit.toml").write_text(f"[uplink]\n{section}\n")
    result = subprocess.run([*pipit, "config", "check", file], capture_output=True, text=True, env=clean_env())
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr

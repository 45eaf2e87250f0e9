"""Users, ACLs and listeners on a cluster of three."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rig.access import READ, TOPIC, Acl, add_acls, add_user, delete_user
from rig.calls import call
from rig.sasl import MECHANISMS, can_log_in, logged_in
from rig.secure import ADMIN
from rig.site import kill_together
from rig.topics import ask_metadata, create_topic, metadata
from rig.waiting import wait_for
from rig.wire import Connection

TOPIC_AUTHORIZATION_FAILED = 29


def answers(node):
    node.check_running()
    with suppress(ConnectionRefusedError):
        return metadata(node.address)


def test_every_node_knows_users_and_acls_even_alone_after_a_reboot(secure_site, authority):
    nodes, tls = secure_site.grow(3), authority.context()
    for name in ("allowed", "secret"):
        create_topic(nodes[0].address, name, partitions=1, replicas=3)
    gone, login = add_user(nodes[0].address), add_user(nodes[1].address)
    delete_user(nodes[1].address, gone.name)
    add_acls(nodes[2].address, login.principal, Acl(READ, TOPIC, "allowed"))

    def topics_seen(node):
        with logged_in(node.listeners["tls"], login, tls) as connection:
            return set(ask_metadata(connection).topics)

    def check(node):
        wait_for("the user", partial(can_log_in, node.listeners["sasl"], login))
        assert wait_for("the ACL", partial(topics_seen, node)) == {"allowed"}
        for mechanism in MECHANISMS:
            works = [can_log_in(node.listeners["tls"], replace(each, mechanism=mechanism), tls) for each in (login, ADMIN, gone)]
            assert works == [True, True, False]

    for node in nodes:
        check(node)
        # At least two of these go to the controller on the user's behalf.
        with logged_in(node.listeners["sasl"], login) as connection:
            [answer] = call(connection, "DeleteTopics", 5, topic_names=["allowed"], timeout_ms=60_000)["responses"]
        assert answer["error_code"] == TOPIC_AUTHORIZATION_FAILED

    for listener, context in {"sasl": None, "guests": None, "tls": tls, "certified": authority.context("door")}.items():
        address, expected = nodes[1].listeners[listener], {node.node_id: node.listeners[listener] for node in nodes}
        with Connection(address, context) if listener == "certified" else logged_in(address, ADMIN, context) as connection:
            assert ask_metadata(connection).brokers == expected
            brokers = call(connection, "DescribeCluster", 2)["brokers"]
            assert {each["broker_id"]: f"{each['host']}:{each['port']}" for each in brokers} == expected
            if listener != "certified":
                find = partial(call, connection, "FindCoordinator", 3, key="group")
                found = wait_for("a coordinator", lambda find=find: None if (it := find())["error_code"] else it)
                assert f"{found['host']}:{found['port']}" == expected[found["node_id"]]

    kill_together(nodes)
    # It calls itself ready only once it has met a controller.
    nodes[2].spawn()
    wait_for("the survivor to answer", partial(answers, nodes[2]))
    check(nodes[2])

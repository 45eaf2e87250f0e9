"""Stock clients over TLS and with each SASL mechanism, as users with few rights."""

import re
from dataclasses import replace

import pytest

from rig.access import GROUP, PREFIXED, READ, TOPIC, WRITE, Acl, add_acls, add_user
from rig.sasl import MECHANISMS
from rig.secure import running_secure_node
from rig.topics import create_topic
from system import stock
from system.clients import CLIENTS, Visit

LIBRARIES = {client.name: client for client in CLIENTS if client.name != "console-tools"}


def admit(node, topic, principal):
    add_acls(node.address, principal, Acl(WRITE, TOPIC, topic), Acl(READ, TOPIC, topic), Acl(READ, GROUP, topic, PREFIXED))


@pytest.mark.parametrize("client", LIBRARIES.values(), ids=list(LIBRARIES))
def test_each_way_in_works_and_a_wrong_password_does_not(client, secure_node, authority, topic):
    create_topic(secure_node.address, topic, partitions=1)
    login, at = add_user(secure_node.address), secure_node.listeners
    admit(secure_node, topic, login.principal)
    admit(secure_node, topic, "User:CN=door")
    right = [Visit(mechanism, at["tls"], replace(login, mechanism=mechanism), authority.ca) for mechanism in MECHANISMS]
    right += [Visit("without-tls", at["sasl"], login), Visit("certificate", at["certified"], None, authority.ca, authority.client("door"))]
    wrong = Visit("wrong", at["tls"], replace(login, password="wrong"), authority.ca)

    outcomes = client.visit(topic, [*right, wrong])
    # After SaslHandshake 0 a broker has no way to refuse but to close the connection.
    refusal = "Error receiving reply" if client.name == "debian-kafka-python" else "(?i)authentication"
    assert re.search(refusal, outcomes.pop("wrong"))
    assert outcomes == {visit.name: "ok" for visit in right}
    assert [value.decode() for _key, value in stock.read(secure_node.address, topic)] == [visit.name for visit in right]


def test_java_logs_in_anew_before_its_session_ends(pipit, tmp_path, authority, topic):
    with running_secure_node(pipit, tmp_path, authority, {"auth.reauthenticate_after": "2s"}) as node:
        create_topic(node.address, topic, partitions=1)
        login = add_user(node.address)
        admit(node, topic, login.principal)
        written = LIBRARIES["java"].stay(topic, Visit("staying", node.listeners["tls"], login, authority.ca))
        assert [int(value) for _key, value in stock.read(node.address, topic)] == list(range(written))

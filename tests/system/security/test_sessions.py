"""What a login is good for, and for how long, where Kafka cannot be asked the same."""

import json
import time
from dataclasses import replace

import pytest

from rig.access import ALL, CLUSTER, DESCRIBE, TOPIC, Acl, add_acls, add_user, delete_user
from rig.calls import call
from rig.sasl import MECHANISMS, Scram, can_log_in, log_in, logged_in
from rig.secure import ADMIN, running_secure_node
from rig.topics import ask_metadata, create_topic
from rig.waiting import wait_for
from rig.wire import Connection

MANAGE = 28_777
CLUSTER_AUTHORIZATION_FAILED = 31


def is_open(connection):
    try:
        ask_metadata(connection)
    except ConnectionError:
        return False
    return True


def manage(connection, question):
    """The error code, and the rest of the answer."""
    text = json.dumps(question).encode()
    connection.send(MANAGE, 0, bytes([0, len(text) + 1]) + text + b"\0")
    answer = connection.receive_frame()
    return int.from_bytes(answer[5:7]), answer[7:]


def test_pipits_own_api_is_for_administrators(secure_node, topic):
    create_topic(secure_node.address, topic)
    login, at = add_user(secure_node.address), secure_node.listeners
    orders = ["Rebalance", "Recover", {"Remove": 101}, {"Replicas": {"topic": topic, "count": 1}}]
    questions = ["Status", "Users", *({"Change": {"order": order, "only_asking": True}} for order in orders)]
    questions += [{"SetAdmin": {"user": login.name, "is_admin": True}}, {"DeleteUser": {"user": login.name}}]
    for question in questions:
        with Connection(at["sasl"]) as stranger, pytest.raises(ConnectionError):
            manage(stranger, question)
        with logged_in(at["sasl"], login) as user, Connection(at["guests"]) as guest:
            for error_code, answer in (manage(user, question), manage(guest, question)):
                assert error_code == CLUSTER_AUTHORIZATION_FAILED, question
                assert topic.encode() not in answer
    with logged_in(at["sasl"], ADMIN) as admin:
        answers = [manage(admin, question) for question in questions]
    assert not [rest for error_code, rest in answers if error_code == CLUSTER_AUTHORIZATION_FAILED or b"does not know" in rest]


def test_guests_and_certificates_have_the_rights_of_their_names(secure_node, authority):
    at = secure_node.listeners
    for name, principal in {"public": "User:ANONYMOUS", "doors": "User:CN=door", "secret": "User:door"}.items():
        create_topic(secure_node.address, name)
        add_acls(secure_node.address, principal, Acl(DESCRIBE, TOPIC, name))
    with Connection(at["guests"]) as guest, Connection(at["certified"], authority.context("door")) as door:
        assert [set(ask_metadata(each).topics) for each in (guest, door)] == [{"public"}, {"doors"}]
    with logged_in(at["guests"], ADMIN) as admin:
        assert set(ask_metadata(admin).topics) >= {"public", "doors", "secret"}


def test_the_first_administrator_has_each_mechanism_until_a_user_takes_the_name(secure_node):
    def mechanisms(login):
        return [each for each in MECHANISMS if can_log_in(secure_node.listeners["sasl"], replace(login, mechanism=each))]

    assert mechanisms(ADMIN) == list(MECHANISMS)
    successor = add_user(secure_node.address, replace(ADMIN, password="another"))
    assert (mechanisms(ADMIN), mechanisms(successor)) == ([], list(MECHANISMS))


def test_the_doubled_nonce_of_librdkafka_before_2_6_1_is_accepted(secure_node):
    scram = Scram(ADMIN)
    scram.final_nonce = lambda nonce: scram.nonce + nonce
    with Connection(secure_node.listeners["sasl"]) as connection:
        call(connection, "SaslHandshake", 1, mechanism=ADMIN.mechanism)
        challenge = call(connection, "SaslAuthenticate", 0, auth_bytes=scram.first())["auth_bytes"]
        assert call(connection, "SaslAuthenticate", 0, auth_bytes=scram.final(challenge))["auth_bytes"] == scram.expected_verdict
        assert is_open(connection)


def test_a_session_ends_with_its_user_or_its_password(secure_node):
    deleted, changed, kept = logins = [add_user(secure_node.address) for _ in range(3)]
    sessions = [logged_in(secure_node.listeners["sasl"], login) for login in logins]
    delete_user(secure_node.address, deleted.name)
    add_user(secure_node.address, replace(changed, password="another"))
    add_acls(secure_node.address, kept.principal, Acl(ALL, CLUSTER))
    assert [is_open(session) for session in sessions] == [False, False, True]
    for session in sessions:
        session.close()


def test_an_expired_session_serves_only_to_log_in_anew(pipit, tmp_path, authority):
    with running_secure_node(pipit, tmp_path, authority, {"auth.reauthenticate_after": "1s"}) as node:
        at = node.listeners["sasl"]
        with Connection(at) as idle, logged_in(at, ADMIN) as busy:
            assert 0 < log_in(idle, ADMIN) <= 1000
            wait_for("the session to end", lambda: not is_open(busy))
            time.sleep(0.5)
            # As in Kafka: Java logs in anew only when it next has something to send.
            assert log_in(idle, ADMIN) > 0

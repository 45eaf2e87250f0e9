"""SASL, step by step. Challenges are random, so what is compared is how far each broker lets a client get."""

import re
from dataclasses import replace
from functools import partial

import pytest

from rig.access import DESCRIBE, TOPIC, Acl, add_acls, add_user, new_login
from rig.calls import call
from rig.sasl import MECHANISMS, SCRAMS, Scram, plain_token
from rig.wire import Connection, sized
from system.differential.user import PLAIN_LOGINS, enrol

PLAIN, OTHER_PLAIN = PLAIN_LOGINS
# What is sent in place of a version of SaslAuthenticate after SaslHandshake 0.
RAW = None
ILLEGAL_SASL_STATE = 34


class Talk:
    """A connection to one broker's SASL listener, which notes what comes back."""

    def __init__(self, connection, version):
        self.connection = connection
        self.version = version
        self.heard = []

    def ask(self, api, version, **request):
        answer = call(self.connection, api, version, **request)
        self.heard.append(answer)
        return answer

    def shake(self, mechanism):
        self.ask("SaslHandshake", int(self.version is not RAW), mechanism=mechanism)["mechanisms"].sort()

    def say(self, token):
        if self.version is RAW:
            self.connection.socket.sendall(sized(token))
            self.heard.append(answer := {"auth_bytes": self.connection.receive_frame()})
        else:
            answer = self.ask("SaslAuthenticate", self.version, auth_bytes=token)
        reply = answer["auth_bytes"]
        answer["auth_bytes"] = re.sub(rb"\b([rv])=[^,]+", rb"\1=...", reply)
        if "session_lifetime_ms" in answer:
            answer["session_lifetime_ms"] = round(answer["session_lifetime_ms"], -5)
        return reply

    def log_in(self, login, acting_as="", spoil=bytes, **changes):
        self.shake(login.mechanism)
        if login.mechanism == "PLAIN":
            self.say(plain_token(login, acting_as))
            return
        scram = Scram(login, acting_as)
        vars(scram).update(changes)
        if (challenge := self.say(scram.first())) and (verdict := self.say(spoil(scram.final(challenge)))):
            assert verdict == scram.expected_verdict

    def look(self, topic):
        [answer] = call(self.connection, "Metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=False)["topics"]
        if answer["error_code"] == ILLEGAL_SASL_STATE:
            self.heard.append({"error_code": ILLEGAL_SASL_STATE})
            self.connection.receive_frame()
        self.heard.append({"in": True, "sees the topic": not answer["error_code"]})


@pytest.fixture
def talk(both):
    """Compares what a script hears, and then whether the connection is open and whose rights it has. Returns whether it is in."""
    topic, _ = both.topic()

    def run(case, script, version=2):
        stories = []
        for side in both.sides:
            with Connection(side.listeners["sasl"]) as connection:
                one = Talk(connection, version)
                try:
                    script(one)
                    one.look(topic)
                except ConnectionError:
                    one.heard.append({"in": False})
            stories.append({f"step {index}": each for index, each in enumerate(one.heard[:-1])} | {"end": one.heard[-1]})
        both.compare(case, both.api, both.version, *stories)
        return stories[0]["end"]["in"]

    def admit(login):
        for side in both.sides:
            if login.mechanism == "PLAIN":
                add_user(side.address, login)
            add_acls(side.address, login.principal, Acl(DESCRIBE, TOPIC, topic))
        return login if login.mechanism == "PLAIN" else enrol(both, login, *SCRAMS)

    run.admit = admit
    return run


def logging_in(login, **changes):
    return partial(Talk.log_in, login=login, **changes)


def each_mechanism(talk):
    login = talk.admit(new_login())
    return [talk.admit(PLAIN), *(replace(login, mechanism=mechanism) for mechanism in SCRAMS)]


def right_and_wrong_logins(talk, version):
    for login in each_mechanism(talk):
        assert talk(login.mechanism, logging_in(login), version)
        assert not talk(f"{login.mechanism}, wrong password", logging_in(replace(login, password="wrong")), version)
        assert not talk(f"{login.mechanism}, unknown user", logging_in(replace(login, name="nobody")), version)


@pytest.mark.api("SaslHandshake")
def test_handshake(both, talk):
    version = 2 if both.version else RAW
    for mechanism in ("GSSAPI", "plain", ""):
        assert not talk(f"mechanism {mechanism!r}", partial(Talk.shake, mechanism=mechanism), version)
    if version is RAW:
        right_and_wrong_logins(talk, RAW)
    both.ask("on the open listener", mechanism="GSSAPI")


@pytest.mark.api("SaslAuthenticate")
def test_authenticate(both, talk):
    right_and_wrong_logins(talk, both.version)


@pytest.mark.api("SaslAuthenticate", newest=True)
def test_steps_out_of_order(talk):
    login = talk.admit(new_login())

    def versions_first(one):
        call(one.connection, "ApiVersions", 3, client_software_name="rig", client_software_version="1")
        one.log_in(login)

    def half_way(one):
        one.shake(login.mechanism)
        one.say(Scram(login).first())

    assert talk("versions first", versions_first)
    assert not talk("no handshake", lambda one: one.say(Scram(login).first()))
    assert not talk("only a handshake", lambda one: one.shake("PLAIN"))
    assert not talk("half a login", half_way)
    assert not talk("two handshakes", lambda one: (one.shake("PLAIN"), one.log_in(login)))
    assert talk("a token too many", lambda one: (one.log_in(login), one.say(b"more")))


@pytest.mark.api("SaslAuthenticate", newest=True)
def test_odd_tokens(talk):
    logins = each_mechanism(talk)
    for login in logins[:2]:
        assert talk(f"{login.mechanism}, as itself", logging_in(login, acting_as=login.name))
        assert not talk(f"{login.mechanism}, as another", logging_in(login, acting_as="admin"))
        assert not talk(f"{login.mechanism}, capitals", logging_in(replace(login, name=login.name.upper())))
    for mechanism in MECHANISMS[:2]:
        for token in (b"", b"\xff", b"\0plain\0", b"\0\0plain password", b"plain\0plain password", plain_token(PLAIN) + b"\0", b"n,,n=,r="):
            script = lambda one, mechanism=mechanism, token=token: (one.shake(mechanism), one.say(token))  # noqa: E731
            assert not talk(f"{mechanism}, {token!r}", script)

    login, odd = logins[1], talk.admit(replace(new_login("a=b,c=2C"), password="pässword ,="))
    assert talk("escaped name", logging_in(odd))
    assert not talk("name not escaped", logging_in(odd, name=odd.name))
    assert talk("extension", logging_in(login, extensions=",colour=green"))
    for case, changes in {
        "nonce doubled": {"nonce": "abc", "final_nonce": lambda nonce: "abc" + nonce},
        "nonce behind something else": {"final_nonce": lambda nonce: "x" + nonce},
        "other nonce": {"final_nonce": lambda nonce: nonce + "x"},
        "its own nonce": {"nonce": "abc", "final_nonce": lambda _nonce: "abc"},
        "no proof": {"spoil": lambda token: token.partition(b",p=")[0]},
        "short proof": {"spoil": lambda token: token.partition(b",p=")[0] + b",p=AAAA"},
        "channel binding": {"header": "p=tls-unique,,"},
    }.items():
        assert not talk(case, logging_in(login, **changes))


@pytest.mark.api("SaslAuthenticate", newest=True)
def test_logging_in_again(talk):
    plain, login, longer = each_mechanism(talk)

    def again(first, second):
        return lambda one: (one.log_in(first), one.log_in(second))

    for same in (plain, login):
        assert talk(f"{same.mechanism}, the same user", again(same, same))
        assert not talk(f"{same.mechanism}, wrong password", again(same, replace(same, password="wrong")))
    assert not talk("another user", again(login, talk.admit(new_login())))
    assert not talk("PLAIN, another user", again(plain, talk.admit(OTHER_PLAIN)))
    assert not talk("another mechanism", again(login, longer))
    assert not talk("only a handshake", lambda one: (one.log_in(login), one.shake(login.mechanism)))

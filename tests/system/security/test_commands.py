"""`pipit user` and `pipit acl`, and every command's way through TLS and a login."""

import json
import os
import pty
import re
import subprocess
import time
from contextlib import contextmanager

import pytest

from rig.access import add_user
from rig.pipit import running_node
from rig.sasl import MECHANISMS, Login, can_log_in
from rig.secure import ADMIN, Authority, running_secure_node
from rig.shell import Shell
from rig.waiting import PATIENCE_SECONDS


@pytest.fixture
def shell_of(pipit, secure_node, authority):
    return lambda login: Shell(pipit, bootstrap=secure_node.listeners["tls"], ca=authority.ca, user=login.name, password=login.password)


@pytest.fixture
def admin(shell_of):
    return shell_of(ADMIN)


def users(shell):
    return {user["name"]: user for user in json.loads(shell.ok("user list --json"))}


def test_a_users_life(admin, secure_node, tmp_path):
    def works(password):
        return {can_log_in(secure_node.listeners["sasl"], Login("maria", password, mechanism)) for mechanism in MECHANISMS}

    admin.ok("user add maria", stdin=" first, é\n")
    assert works(" first, é") == {True}
    assert "exists already" in admin.refused("user add maria", stdin="other\n")
    assert "no user" in admin.refused("user password mario", stdin="other\n")
    assert "empty" in admin.refused("user password maria", code=2)
    (tmp_path / "password").write_text("second\r\n", encoding="utf-16")
    admin.ok("user password maria --password-file", tmp_path / "password")
    assert (works(" first, é"), works("second")) == ({False}, {True})

    as_maria = f"--login maria --login-password-file {tmp_path}/password"
    assert "name an administrator" in admin.refused(f"user admin maria {as_maria}")
    admin.ok("user admin maria")
    admin.ok(f"user add CN=maria --admin --no-password {as_maria}")
    admin.ok("user admin maria --revoke")
    assert {name: user["admin"] for name, user in users(admin).items()} == {"admin": True, "CN=maria": True, "maria": False}
    admin.ok("user delete maria")
    assert works("second") == {False}
    assert "no user" in admin.refused("user delete maria")


def test_the_first_administrator_stays_one_with_a_new_password(admin, shell_of):
    assert "settings" in admin.refused("user delete admin")
    admin.ok("user password admin", stdin="from now on\n")
    [user] = users(shell_of(Login("admin", "from now on"))).values()
    assert (user["admin"], user["from_settings"]) == (True, False)
    assert "password is wrong" in admin.refused("user list")


@contextmanager
def at_a_terminal(shell, words):
    """Gives a function that waits for a text, types a line, and returns all that the terminal has shown."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *shell.binary, *words.split()]
    shown = bytearray()

    def answer(prompt, line):
        while prompt not in shown:
            shown.extend(os.read(ours, 4096))
        os.write(ours, line)
        return bytes(shown)

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=shell.env):
        os.close(theirs)
        try:
            yield answer
        finally:
            os.close(ours)


def test_a_terminal_does_not_show_passwords(pipit, secure_node):
    with at_a_terminal(Shell(pipit, bootstrap=secure_node.listeners["sasl"]), "user add maria --login admin") as answer:
        answer(b'Password for "admin": ', f"{ADMIN.password}\n".encode())
        answer(b'New password for "maria": ', b"unseen\n")
        answer(b"again: ", b"unseen\n")
        shown = answer(b"added", b"")
    assert (b"unseen" in shown, ADMIN.password.encode() in shown) == (False, False)
    assert can_log_in(secure_node.listeners["sasl"], Login("maria", "unseen"))


def test_acls_open_and_close_a_topic_and_a_group(admin, shell_of, secure_node):
    login = add_user(secure_node.address)
    user, rule = shell_of(login), f"--user {login.name}"
    assert "acl allow --topic" in user.refused("produce site.1", stdin="no\n")
    admin.ok(f"acl allow {rule} write create --topic site. --prefix")
    user.ok("produce site.1", stdin="21.5\n")
    assert "TOPIC_AUTHORIZATION_FAILED" in user.refused("consume site.1")
    admin.ok(f"acl allow {rule} read --topic site.1 --group export")
    assert user.ok("consume site.1 --group export") == "21.5\n"
    assert "read --group" in user.refused("consume site.1 --group other")
    assert "name an administrator" in user.refused(f"acl allow {rule} all --cluster")

    denial = f"{rule} Write --topic * --host 127.0.0.1"
    admin.ok(f"acl deny {denial}")
    assert "acl allow --topic" in user.refused("produce site.1", stdin="no\n")
    [removed] = json.loads(admin.ok(f"acl remove {denial} --json"))
    assert list(removed.values()) == [login.name, "deny", "write", "topic", "*", "literal", "127.0.0.1"]
    assert "no such ACL" in admin.refused(f"acl remove {denial}")
    user.ok("produce site.1", stdin="22\n")

    assert "no user" in admin.run("acl allow --user nobody read --group", "é\u202eg").stderr
    assert admin.ok("acl list --user User:nobody").splitlines()[1].split()[4] == r"é\u{202e}g"
    assert len(json.loads(admin.ok("acl list --json"))) == 5


def test_a_rule_that_would_do_nothing_is_a_mistake(pipit):
    for words, cause in [
        ("read", "--topic"),
        ("write --topic t --group g", "write means nothing for a group"),
        ("read write --group g", "write means nothing for a group"),
        ("read --topic site.*", "--prefix"),
        ("read --topic * --prefix", "--prefix"),
        ("consume --topic t", "use read, write"),
    ]:
        assert cause in Shell(pipit, bootstrap="127.0.0.1:1").refused(f"acl deny --user maria {words}", code=2)


def test_each_way_in_works_and_each_mistake_is_named(pipit, secure_node, authority, tmp_path):
    plain, tls, certified = (f"-b {secure_node.listeners[name]}" for name in ("sasl", "tls", "certified"))
    shell, ca, other = Shell(pipit, password=ADMIN.password), f"--ca {authority.ca}", Authority(pipit, tmp_path / "other")
    ours, theirs = ("--certificate {} --certificate-key {}".format(*each.client("maria")) for each in (authority, other))
    add_user(secure_node.address, Login("older", ADMIN.password), ["SCRAM-SHA-256"])
    shell.ok(f"user admin older -b {secure_node.address}")
    shell.ok(f"user add CN=maria --admin --no-password -b {secure_node.address}")
    for flags in [f"{plain} --login older", f"{certified} {ca} {ours}", *(f"{tls} {ca} --login admin --mechanism {m}" for m in MECHANISMS)]:
        shell.ok(f"cluster status {flags}")
    for flags, cause in [
        (plain, "needs a login"),
        (f"{tls} {ca}", "needs a login"),
        (f"{plain} --login nobody", "the name or the password is wrong"),
        (f"{plain} {ca}", "does not use TLS"),
        (tls, "uses TLS"),
        (f"{tls} --ca {other.ca}", "not from the CA"),
        (f"{certified} {ca}", "wants a client certificate"),
        (f"{certified} {ca} {theirs}", "does not accept this client"),
    ]:
        for command in ("cluster status", "consume readings --follow"):
            assert cause in shell.refused(f"{command} {flags}")
    assert "PIPIT_PASSWORD" in Shell(pipit).refused(f"cluster status {plain} --login admin", code=2)


def test_a_password_is_sent_in_the_clear_only_on_request(pipit, tmp_path):
    listeners = {"plain": {"allow_anonymous": "false", "mechanisms": "PLAIN"}}
    with running_node(pipit, tmp_path, {"auth.admin_password": ADMIN.password}, listeners=listeners) as node:
        shell = Shell(pipit, bootstrap=node.listeners["plain"], user=ADMIN.name, password=ADMIN.password)
        assert "offers only PLAIN" in shell.refused("user list")
        shell.ok("user list --mechanism plain")


def test_a_long_pipe_outlasts_its_sessions_and_ends_with_its_user(pipit, authority, tmp_path):
    with running_secure_node(pipit, tmp_path, authority, {"auth.reauthenticate_after": "1s"}) as node:
        login, anyone = add_user(node.address), Shell(pipit, bootstrap=node.address)
        anyone.ok("user admin", login.name)
        anyone.ok("produce readings", stdin="0\n")
        env = Shell(pipit, bootstrap=node.listeners["tls"], ca=authority.ca, user=login.name, password=login.password).env
        pipe = subprocess.PIPE
        with (
            subprocess.Popen([*pipit, "produce", "readings", "--acks", "0"], stdin=pipe, env=env, bufsize=0) as producer,
            subprocess.Popen([*pipit, "consume", "readings", "-f", "--group", "g"], stdout=pipe, stderr=pipe, env=env) as consumer,
        ):
            try:
                assert consumer.stdout.readline() == b"0\n"
                for line in (b"1\n", b"2\n"):
                    producer.stdin.write(line)
                    assert consumer.stdout.readline() == line
                    time.sleep(1.2 * (line == b"1\n"))
                anyone.ok("user delete", login.name)
                assert consumer.wait(PATIENCE_SECONDS) == 1
                # The second is for a fetch that was waiting.
                assert re.search(b"cannot log in|not allowed", consumer.stderr.read())
            finally:
                consumer.kill()

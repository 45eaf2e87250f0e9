"""Each command's end when it cannot start, and the user's own file of settings."""

import pytest

from rig.ports import reserve_port
from rig.secure import ADMIN, running_secure_node
from rig.shell import Shell

COMMANDS = ["status", "topic list", "topic create t", "group list", "group describe g", "produce t", "consume t", "cluster status"]


def test_an_unreachable_broker(pipit):
    address = f"127.0.0.1:{reserve_port()}"
    for words in ("status", "topic list", "group list"):
        said = Shell(pipit, bootstrap=address).refused(words, code=3)
        assert f"{address}: nothing listens there; start one with `pipit serve`, or name another with --bootstrap" in said


@pytest.mark.parametrize("words", ["topic describe", "topic delete --yes", "group reset g --to end --topic"])
def test_a_missing_topic(shell, words):
    assert 'topic "nowhere" does not exist; check the name, or create it with `pipit topic create nowhere`' in shell.refused(
        f"{words} nowhere"
    )


def test_logins_come_from_flags_then_variables_then_the_file(pipit, tmp_path, authority):
    with running_secure_node(pipit, tmp_path, authority) as node:
        file = tmp_path / "pipit/client.toml"
        file.parent.mkdir()
        settings = f'bootstrap = "{node.listeners["tls"]}"\r\nca = "../tls/ca.pem"\r\nlogin = "admin"\r\n'
        file.write_text(f'{settings}password = "{ADMIN.password}"', encoding="utf-8-sig")
        usual = Shell(pipit)
        del usual.env["PIPIT_CLIENT_CONFIG"]
        usual.env["XDG_CONFIG_HOME"] = str(tmp_path)
        assert usual.ok("status").startswith("HEALTHY")
        assert "PIPIT_PASSWORD" in usual.refused("status --login other", code=2)
        mistaken = Shell(pipit, client_config=file, password="wrong")
        for words in COMMANDS:
            assert "the name or the password is wrong; check both" in mistaken.refused(words)
        (tmp_path / "pipit/password").write_text(ADMIN.password)
        mistaken.ok("status --login-password-file", tmp_path / "pipit/password")
        file.write_text(f'{settings}password_file = "password"')
        usual.ok("topic list")
        file.write_text(f'{settings}pasword = "{ADMIN.password}"')
        said = usual.refused("status", code=2)
        assert ('client.toml, line 4: there is no setting "pasword"' in said, ADMIN.password in said) == (True, False)

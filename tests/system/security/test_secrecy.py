"""Secrets stay out of all that the broker says, and what clients name stays harmless."""

import base64
import stat

from rig.access import ALTER, CLUSTER, Acl, add_acls, add_user, credential, new_login
from rig.calls import call
from rig.pipit import run
from rig.sasl import Login, can_log_in, logged_in
from rig.secure import ADMIN
from rig.site import change, cluster_command
from rig.topics import create_topic
from rig.wire import Connection
from system import stock


def test_no_secret_is_in_a_log_a_status_or_a_description_and_the_data_folder_is_private(secure_site, authority, tmp_path):
    secure_site.settings["log.level"] = "debug"
    [node] = secure_site.grow(1)
    user = add_user(node.address, new_login())
    door = node.listeners["sasl"]
    assert can_log_in(door, Login(user.name, user.password, "PLAIN"))
    assert not can_log_in(door, Login(user.name, ADMIN.password, "PLAIN"))
    assert not can_log_in(door, Login(user.password, user.name, "PLAIN"))
    (file := tmp_path / "secret").write_text(next_secret := "the next secret of this cluster")
    change(node, "change-secret", "--secret-file", file)
    stock.write(node.address, "readings", [(b"key", b"value")])
    with Connection(node.address) as connection:
        described = call(connection, "DescribeConfigs", 4, resources=[{"resource_type": 4, "resource_name": str(node.node_id)}])
    said = str(described) + cluster_command(node, "status", "--json").stdout
    said += run(node.binary, "user", "list", "--json", "-b", node.address).decode()
    assert node.stop() == 0
    said += node.log.read_text() + str(node.inspect())
    (settings := tmp_path / "pipit.toml").write_text(f"cluster.secret = '{next_secret}'\nauth.admin_password = '{ADMIN.password}'")
    said += run(node.binary, "config", "check", str(settings)).decode()

    upsertion = credential(user)
    issuer_key = (authority.folder / "gateway.pem").read_text().split("PRIVATE KEY-----")[1].split()[0]
    texts = [ADMIN.password, user.password, secure_site.secret, next_secret, issuer_key]
    forms = [form(upsertion[name]) for name in ("salt", "salted_password") for form in (bytes.hex, lambda raw: str(list(raw)))]
    assert "proposing" in said
    assert [each for each in [*texts, *forms, base64.b64encode(upsertion["salted_password"]).decode()] if each in said] == []
    stored = b"".join(path.read_bytes() for path in node.data_dir.rglob("*") if path.is_file())
    assert upsertion["salt"] in stored
    assert [each for each in [*map(str.encode, texts), upsertion["salted_password"]] if each in stored] == []
    files = [node.data_dir, *(path for path in node.data_dir.rglob("*") if path.is_file())]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o700, 0o600}


def test_names_from_clients_become_no_path_and_forge_no_line(secure_node):
    evil = "../../x\nERROR forged\r\x1b[2J\u2028"
    create_topic(secure_node.address, "a-name-to-look-for", partitions=1)
    stock.write(secure_node.address, "a-name-to-look-for", [(b"key", b"value")])
    user = add_user(secure_node.address, Login(evil, "a password"))
    assert not can_log_in(secure_node.listeners["sasl"], Login(user.name, "another"))
    with Connection(secure_node.address) as connection:
        topics = [{"name": name, "num_partitions": 1, "replication_factor": 1} for name in (evil, "..", ".", "/etc")]
        assert {each["error_code"] for each in call(connection, "CreateTopics", 7, topics=topics)["topics"]} == {17}
    assert secure_node.stop() == 0
    log = secure_node.log.read_text()
    assert "forged" in log
    assert not any(line.startswith("ERROR") or not line.isprintable() for line in log.splitlines())
    assert not any("look-for" in str(path) for path in secure_node.data_dir.rglob("*"))


def test_the_right_to_alter_the_cluster_is_no_way_to_become_an_administrator(secure_node):
    operator = add_user(secure_node.address)
    add_acls(secure_node.address, operator.principal, Acl(ALTER, CLUSTER))
    with logged_in(secure_node.listeners["sasl"], operator) as connection:
        upsertions = [credential(Login(name, "a password of mine")) for name in (ADMIN.name, "another")]
        results = call(connection, "AlterUserScramCredentials", 0, upsertions=upsertions)["results"]
    assert {each["user"]: each["error_code"] for each in results} == {ADMIN.name: 31, "another": 0}

"""A broker that must not start gives one message, and changes nothing on disk."""

import os
import re
import signal
import socket
import struct
import subprocess

import pytest
from crc32c import crc32c

from rig.pipit import Node, new_secret
from rig.topics import metadata
from rig.waiting import PATIENCE_SECONDS
from system import stock


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, crc32c(path.read_bytes())) for path in folder.rglob("*") if path.is_file()}


def refusal(node, *flags):
    """Returns the message, without the test's folder, whose name may hold any word that a test looks for."""
    folder = node.data_dir.parent
    before = files_in(folder)
    result = subprocess.run([*node.command, *flags], env=node.env, cwd=folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode > 0, result.stderr
    messages = [line for line in result.stderr.splitlines() if line.startswith("error:")]
    assert len(messages) == 1, result.stderr
    assert "panicked" not in result.stderr
    assert files_in(folder) == before
    return messages[0].replace(str(folder), "")


@pytest.fixture
def blank(pipit, tmp_path):
    return Node(pipit, tmp_path)


@pytest.fixture
def used(node, topic):
    """A stopped node with a record in its folder."""
    stock.write(node.address, topic, [(b"key", b"value")])
    assert node.stop() == 0
    return node


@pytest.mark.parametrize("setting", ["topics.auto_craete=true", "topics.auto_create=perhaps", "topics.default_partitions=0"])
def test_an_unknown_or_wrong_setting_in_a_flag(blank, setting):
    assert setting.partition("=")[0] in refusal(blank, "--set", setting)


@pytest.mark.parametrize(("key", "value"), [("auto_craete", "true"), ("default_partitions", '"many"')])
def test_an_unknown_or_wrong_setting_in_the_file(blank, tmp_path, key, value):
    config = tmp_path / "pipit.toml"
    config.write_text(f"[topics]\n{key} = {value}\n")
    assert f"topics.{key}" in refusal(blank, "--config", str(config))


def test_a_wrong_setting_in_the_environment(blank):
    blank.env["PIPIT_TOPICS_DEFAULT_PARTITIONS"] = "many"
    assert "default_partitions" in refusal(blank).lower()


def test_an_open_address_without_allow_anonymous(blank):
    # In a network namespace of its own, so that a broker that fails this test is still open to nobody.
    blank.command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), *blank.command]
    blank.command[blank.command.index("--listen") + 1] = "0.0.0.0:9092"
    assert "allow_anonymous" in refusal(blank)


def occupy(address):
    host, port = address.split(":")
    return socket.create_server((host, int(port)))


@pytest.mark.parametrize("state", ["blank", "used"])
def test_a_client_port_in_use(request, state):
    node = request.getfixturevalue(state)
    with occupy(node.address):
        assert node.address in refusal(node)


def test_a_peer_port_in_use(pipit, tmp_path):
    founder = Node(pipit, tmp_path, secret=new_secret(pipit))
    with occupy(founder.peer_address):
        assert founder.peer_address in refusal(founder)


def test_a_folder_that_another_broker_holds(pipit, node, tmp_path):
    second = Node(pipit, tmp_path)
    # The holder is paused, so that any change to the folder is the second broker's.
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)
    assert "in use" in refusal(second)
    node.process.send_signal(signal.SIGCONT)
    assert node.stop() == 0


@pytest.mark.parametrize("name", ["checkpoint.a", "checkpoint.b", "journal"])
def test_a_folder_from_a_later_version(used, name):
    with (used.data_dir / name).open("r+b") as file:
        header = file.read(8) + struct.pack("<I", 2)
        file.seek(0)
        file.write(header + struct.pack("<I", crc32c(header)))
    assert "newer" in refusal(used)


def test_a_node_id_that_a_member_has(pipit, shared_cluster, tmp_path):
    founder = shared_cluster.nodes[0]
    twin = Node(pipit, tmp_path, node_id=102, secret=shared_cluster.secret, join=founder.peer_address)
    assert re.search(r"\b102\b", refusal(twin))
    assert metadata(founder.address).brokers == {node.node_id: node.address for node in shared_cluster.nodes}


def test_a_wrong_secret(pipit, shared_cluster, tmp_path):
    founder = shared_cluster.nodes[0]
    secret = new_secret(pipit)
    message = refusal(Node(pipit, tmp_path, node_id=104, secret=secret, join=founder.peer_address))
    assert "secret" in message
    assert secret not in message
    assert sorted(metadata(founder.address).brokers) == [101, 102, 103]

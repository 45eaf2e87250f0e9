"""The settings on a card's boot partition, as people save them and as they get them wrong."""

import json
import socket
import subprocess

import pytest

from rig.pipit import clean_env
from rig.ports import reserve_port
from rig.topics import metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from system import stock

GOOD = "# Café\n[node]\nid = 7\n"
RECORDS = [(b"key", b"21.5")]


def check(pipit, *arguments):
    return subprocess.run([*pipit, "config", "check", *arguments], capture_output=True, text=True, env=clean_env())


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("firmware/pipit.toml", "utf-8-sig"),
        ("firmware/pipit.toml.txt", "utf-16"),
        ("firmware/PIPIT.TOML", "cp1252"),
        ("firmware/pipit.toml.toml", "utf-8"),
        ("pipit.toml", "utf-8"),
    ],
)
def test_it_is_found_and_read_however_it_was_saved(service, name, encoding):
    service.etc_file.write_text(service.etc_file.read_text() + "node.id = 3\n")
    (service.boot / "pipit.toml").write_text("# Only comments, as on a new card.\n")
    (service.boot / "._pipit.toml").write_bytes(b"\0\5\x16\7 what macOS leaves")
    (service.boot.parent / name).write_text(GOOD, encoding=encoding, newline="\r\n")
    assert "Warning" not in service.restart()
    assert list(metadata(service.address).brokers) == [7]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pipit.toml": GOOD + "[topics]\nauto_create = “no”\n"}, "pipit.toml, line 5: it has curly quotes"),
        ({"pipit.toml": GOOD + "[topics]\nauto_craete = false\n"}, "line 5: there is no setting topics.auto_craete; did you mean"),
        ({"pipit.toml": "node.id = 8\n"}, "belongs to node 7"),
        ({"pipit.toml.txt": GOOD}, "delete one of them"),
        ({"pipit.toml.rtf": "{\\rtf1 [node]}"}, "save it as plain text"),
        ({"pipit.toml": "\0" * 512}, "gone from the boot partition, or empty"),
        ({"pipit.toml": None}, "gone from the boot partition"),
    ],
)
def test_after_a_bad_edit_it_runs_on_its_last_good_settings_and_says_so(service, topic, files, cause):
    (service.boot / "pipit.toml").write_text(GOOD)
    service.restart()
    stock.write(service.address, topic, RECORDS)
    for name, text in files.items():
        (service.boot / name).unlink() if text is None else (service.boot / name).write_text(text)

    for _ in range(2):
        status = service.restart()
        assert status.startswith("Ready: node 7")
        assert "Warning: running on the last good settings, because" in status
        assert cause in status
    assert cause in service.log.read_text()
    assert stock.read(service.address, topic) == RECORDS

    for name in files:
        (service.boot / name).unlink(missing_ok=True)
    (service.boot / "pipit.toml").write_text(GOOD)
    assert "Warning" not in service.restart()


def test_a_port_that_is_taken_counts_as_a_bad_edit(service):
    service.restart()
    with socket.create_server(("127.0.0.1", 0)) as other:
        (service.boot / "pipit.toml").write_text(f'kafka.listen = "127.0.0.1:{other.getsockname()[1]}"\n')
        assert "the port is in use" in service.restart()
    assert metadata(service.address).brokers


@pytest.mark.parametrize(
    "edit",
    [
        "node.data_dir = '/proc/late-disk'",
        "kafka.allow_anonymous = false\nnode.id = -1",
        "kafka.allow_anonymous = false\nnode.id = “5”",
        "[kafka]\nallow_anonymous = False",
    ],
)
def test_it_goes_back_neither_to_another_folder_nor_to_being_open(service, edit):
    (service.boot / "pipit.toml").write_text("kafka.allow_anonymous = true\n")
    service.restart()
    service.stop()
    (service.boot / "pipit.toml").write_text(edit)
    service.spawn()
    assert service.process.wait(PATIENCE_SECONDS) > 0
    assert service.status().startswith("Failed: ")


def test_a_closing_line_that_is_overridden_or_commented_out_does_not_bar_the_way_back(service):
    service.etc_file.write_text(service.etc_file.read_text() + "kafka.allow_anonymous = false\n")
    (service.boot / "pipit.toml").write_text("kafka.allow_anonymous = true\n")
    service.restart()
    (service.boot / "pipit.toml").write_text("kafka.allow_anonymous = true\n#kafka.allow_anonymous = false\nnode.id = “5”")
    assert "running on the last good settings" in service.restart()


def test_a_node_with_records_of_its_own_says_that_it_has_not_joined(pipit, service, shared_cluster, topic):
    service.restart()
    stock.write(service.address, topic, RECORDS)
    peers = f"secret = '{shared_cluster.secret}'\njoin = '{shared_cluster.nodes[0].peer_address}'\n"
    (service.boot / "pipit.toml").write_text(f"[cluster]\nlisten = '127.0.0.1:{reserve_port()}'\n{peers}")
    service.restart()
    wait_for("the verdict", lambda: service.status().startswith("Waiting: node 1 stands alone"))
    assert "belongs to another cluster than this data folder" in service.status()
    report = subprocess.run([*pipit, "doctor", "--system", service.root], capture_output=True, text=True, env=clean_env())
    assert "this node is a cluster of its own" in report.stdout
    assert stock.read(service.address, topic) == RECORDS


def test_config_check_refuses_a_root_that_is_not_there(pipit, tmp_path):
    result = check(pipit, "--system", tmp_path / "none")
    assert (result.returncode, "is not a folder" in result.stderr) == (2, True)


def test_a_new_service_becomes_the_first_node_when_it_is_given_an_id_and_a_secret(service):
    service.restart()
    (service.boot / "pipit.toml").write_text(f"{GOOD}[cluster]\nsecret = '{'x' * 20}'\nlisten = '127.0.0.1:{reserve_port()}'\n")
    assert "Warning" not in service.restart()
    assert list(metadata(service.address).brokers) == [7]


def test_with_no_good_settings_yet_it_makes_no_identity(service):
    (service.boot / "pipit.toml").write_text("[cluster]\njion = '127.0.0.1'\n")
    service.spawn()
    assert service.process.wait(PATIENCE_SECONDS) == 2
    assert service.status().startswith("Failed: ")
    assert service.status().endswith("did you mean cluster.join?")
    assert not service.data_dir.exists()


def test_the_copy_is_private_has_no_wifi_password_and_is_written_once(service):
    (service.boot / "pipit.toml").write_text(GOOD + "[wifi]\nname = 'shop'\npassword = 'open sesame'\n")
    assert "only on pipit's own SD image" in service.restart()
    service.restart()
    copy = service.data_dir / "last-good.toml"
    before = copy.stat()
    service.restart()
    assert service.stop() == 0
    assert (copy.stat().st_mtime_ns, copy.stat().st_mode & 0o777) == (before.st_mtime_ns, 0o600)
    assert "sesame" not in copy.read_text()


def test_config_check_lists_what_is_set_and_hides_secrets(pipit, service):
    secret = "a secret that is long enough"
    (service.boot / "pipit.toml").write_text(f"{GOOD}[cluster]\nsecret = '{secret}'\n")
    report = json.loads(check(pipit, "--system", service.root, "--json").stdout)
    assert report == {
        "files": [str(service.etc_file), str(service.boot / "pipit.toml")],
        "settings": {"cluster.secret": "(hidden)", "kafka.listen": service.address, "node.data_dir": str(service.data_dir), "node.id": "7"},
        "error": None,
    }
    alone = check(pipit, service.boot / "pipit.toml")
    assert (alone.returncode, "node.id = 7" in alone.stdout, secret in alone.stdout) == (0, True, False)
    assert not service.data_dir.exists()


def test_config_check_names_the_line_and_the_way_out(pipit, tmp_path):
    file = tmp_path / "pipit.toml"
    file.write_text("[host]\naddress = '192.0.2.11'\n")
    result = check(pipit, file, "--json")
    assert result.returncode == 2
    assert "line 2: host.address" in result.stderr
    assert "192.0.2.11/24" in json.loads(result.stdout)["error"]
    assert "No such file" in check(pipit, tmp_path / "other.toml").stderr

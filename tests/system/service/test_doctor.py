"""`pipit doctor`, on a sound machine and with each thing wrong."""

import json
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from rig.pipit import Node, clean_env, new_secret
from rig.ports import reserve_port
from rig.secure import ADMIN, Authority
from rig.site import empty_site, wait_for_status
from rig.volumes import fill, tmpfs, unmounting


def doctor(pipit, *arguments, **settings):
    """Findings by their check, as one line each. Every one that is not fine must say what to do."""
    env = clean_env() | {f"PIPIT_{key.upper()}": str(value) for key, value in settings.items()}
    result = subprocess.run([*pipit, "doctor", "--json", *arguments], capture_output=True, text=True, env=env)
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == any(each["level"] == "problem" for each in findings)
    assert all(bool(each["advice"]) == (each["level"] != "ok") for each in findings)
    checks = {each["check"] for each in findings}
    return {check: "; ".join(f"{each['level']}: {each['found']}" for each in findings if each["check"] == check) for check in checks}


def test_beside_a_running_service_it_finds_no_problem_and_leaves_nothing(pipit, service):
    service.restart()
    service.restart()
    before = set(service.data_dir.iterdir())
    found = doctor(pipit, "--system", service.root)
    assert set(found) == {"settings", "folder", "space", "flush", "clock", "ports", "limits", "peers"}
    assert not any("problem" in line for line in found.values())
    assert found["ports"].startswith(f"ok: the broker listens at {service.address}")
    assert found["peers"].endswith("ok: nodes that are up: 1 of 1")
    assert set(service.data_dir.iterdir()) == before

    (service.boot / "pipit.toml").write_text("nod.id = 1\n")
    found = doctor(pipit, "--system", service.root)
    assert re.match(r"problem: .*line 1.*did you mean node.id", found["settings"])
    assert found["ports"].startswith("ok")

    with socket.create_server(("127.0.0.1", 0)) as other:
        (service.boot / "pipit.toml").write_text(f"kafka.listen = '127.0.0.1:{other.getsockname()[1]}'\n")
        service.restart()
        assert doctor(pipit, "--system", service.root)["service"].startswith("problem: the service runs, but has not been ready")
    service.stop()
    assert doctor(pipit, "--system", service.root)["service"] == "problem: the service does not run"


def test_a_folder_in_memory_on_an_overlay_or_without_room(pipit, service, tmp_path):
    arguments = ["--system", service.root, "--data-dir"]
    with tmpfs(tmp_path, 64 << 20) as memory:
        found = doctor(pipit, *arguments, memory / "not/made/yet")
        assert re.match("problem: .*tmpfs", found["folder"])
        assert found["space"] == "ok: 64 of 64 MiB are free"
        assert not any(memory.iterdir())

        lower, upper, work, merged = folders = [memory / name for name in ("lower", "upper", "work", "merged")]
        [folder.mkdir() for folder in folders]
        with unmounting([merged]):
            subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work}", "x", merged], check=True)
            assert re.match("problem: .*overlay", doctor(pipit, *arguments, merged)["folder"])

        fill(memory / "filler")
        found = doctor(pipit, *arguments, memory)
        assert found["space"] == "problem: 0 of 64 MiB are free"
        assert re.match("problem: .*No space", found["flush"])


def test_a_slow_card(pipit, service, card):
    card.slow_down(flush_ms=80)
    assert doctor(pipit, "--system", service.root, "--data-dir", card.path)["flush"].startswith("warning: a flush takes")


def test_a_port_that_is_taken_and_few_descriptors(pipit, service):
    with socket.create_server(("127.0.0.1", 0)) as other:
        found = doctor(["prlimit", "--nofile=500", *pipit], "--system", service.root, kafka_listen=f"127.0.0.1:{other.getsockname()[1]}")
    assert re.match("problem: .*in use", found["ports"])
    assert found["limits"].startswith("warning: open files allow 308 of 2048 connections")


def test_peers_that_answer_are_down_or_have_another_secret(pipit, service, tmp_path):
    stranger, nobody = Node(pipit, tmp_path, node_id=201, secret=new_secret(pipit)), f"127.0.0.1:{reserve_port()}"
    with empty_site(pipit, tmp_path) as site, stranger.killed_at_exit():
        node, peer = site.grow(2)
        stranger.start()

        def peers(*seeds):
            settings = {"kafka_listen": node.address, "cluster_listen": node.peer_address, "cluster_secret": site.secret}
            return doctor(pipit, "--system", service.root, "--data-dir", node.data_dir, cluster_join=",".join(seeds), **settings)["peers"]

        good, other, absent, members = peers(peer.peer_address, stranger.peer_address, nobody).split("; ")
        assert good == f"ok: {peer.peer_address} answers, with the same secret"
        assert other == f"problem: {stranger.peer_address} has another secret"
        assert absent.startswith(f"warning: cannot reach {nobody}: Connection refused")
        assert members == "ok: nodes that are up: 2 of 2"
        peer.kill()
        wait_for_status("it to be fenced", node, lambda now: not now.members[peer.node_id].live)
        assert peers() == "warning: nodes that are up: 1 of 2"


def test_a_broker_with_tls_a_password_and_two_listeners(pipit, service, tmp_path):
    authority, second = Authority(pipit, tmp_path / "tls"), f"127.0.0.1:{reserve_port()}"
    service.etc_file.write_text(
        f"kafka = {{listen = '{service.address}', tls = true, client_certificates = 'required'}}\n"
        f"listeners.second = {{listen = '{second}', tls = true, allow_anonymous = false}}\n"
        f"tls = {{issuer = '{authority.folder}/gateway.pem', ca = '{authority.ca}'}}\n"
        f"auth.admin_password = '{ADMIN.password}'\n"
    )
    service.restart()
    service.restart()
    found = doctor(pipit, "--system", service.root)
    assert f"ok: the broker listens at {second} (listeners.second.listen" in found["ports"]
    assert found["tls"] == "ok: the node's certificate does not expire"
    assert found["peers"].endswith("ok: nodes that are up: 1 of 1")
    assert "warning: cannot log in" in doctor(pipit, "--system", service.root, user="admin", password="wrong")["peers"]
    authority.ca.write_text("")
    assert doctor(pipit, "--system", service.root)["tls"].startswith("problem: cannot use tls.ca")


def test_secrets_that_anyone_can_read_and_a_certificate_near_its_end(pipit, tmp_path):
    # pytest's own folders are private.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        settings, password, pem = files = [folder / name for name in ("pipit.toml", "password", "both.pem")]
        make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=gw1 -days 10 -keyout -"
        pem.write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
        password.write_text(ADMIN.password)
        settings.write_text(
            f"kafka.tls = true\ntls.certificate = '{pem}'\nauth.admin_password_file = '{password}'\ncluster.secret = '{'s' * 20}'"
        )
        for folder_mode, file_mode, warnings in [(0o755, 0o644, 3), (0o755, 0o640, 0), (0o750, 0o644, 0)]:
            folder.chmod(folder_mode)
            [file.chmod(file_mode) for file in files]
            found = doctor(pipit, "--config", settings, "--data-dir", tmp_path)
            assert found["secrets"].count("warning") == warnings
        assert re.match("warning: .* expires in (9|10) days", found["tls"])

"""The cluster secret: what a peer gets without it, and changing it."""

import json
import socket
import subprocess
import threading
from contextlib import suppress

from rig.network import private_network
from rig.pipit import Node, clean_env, new_secret
from rig.site import change, cluster_command, kill_together, start_together, status, wait_for_status
from rig.topics import create_topic, metadata
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.wire import Connection
from system import stock

SECRET = "PIPIT_CLUSTER_SECRET"


def test_the_secret_changes_with_a_node_off_and_a_cut_midway_and_old_settings_do_not_undo_it(secure_site, tmp_path):
    *up, off = secure_site.grow(3)
    create_topic(up[0].address, "readings")
    off.kill()
    wait_for_status("it to be down", up[0], lambda now: now.controller and not now.members[off.node_id].live)
    (file := tmp_path / "secret").write_text(f"{(secret := new_secret(off.binary))}\r\n")
    assert f"shut out until their settings have the new secret: {off.node_id}" in change(
        up[0], "change-secret", "--secret-file", file, "--no-wait"
    )
    kill_together(up)
    start_together(up)
    wait_for(
        "the change to end",
        lambda: all(json.loads(cluster_command(each, "status", "--json").stdout)["changing_secret"] is None for each in up),
    )
    create_topic(up[0].address, "later", replicas=2)
    stock.write(up[0].address, "later", [(b"key", b"value")])

    # Whoever has only the old secret stays out: the card that was off, and a blank one.
    off.spawn()
    wait_for("it to be refused", lambda: "has another cluster secret" in off.log.read_text())
    assert "later" not in metadata(off.address).topics
    off.kill()
    (blank := secure_site.make()).spawn()
    assert blank.process.wait(PATIENCE_SECONDS) == 1
    assert "has another cluster secret" in blank.log.read_text()

    off.env[SECRET] = secret
    off.start()
    secure_site.settle()
    off.env[SECRET] = secure_site.secret
    secure_site.kill()
    start_together(secure_site.nodes)
    secure_site.settle()
    assert "one that the cluster has given up" in off.log.read_text()
    assert stock.read(off.address, "later") == [(b"key", b"value")]
    file.write_text(secure_site.secret)
    assert "has had that secret before" in cluster_command(off, "change-secret", "--secret-file", file, "--yes").stderr

    # With all running, the command makes a secret and waits for the end.
    secure_site.secret = json.loads(change(off, "change-secret", "--json"))["secret"]
    secure_site.add()
    assert not any(text in node.log.read_text() for node in secure_site.nodes for text in (secret, secure_site.secret))


def relay(listener, target, heard):
    """Passes one connection on, and keeps what each side sent."""

    def pump(source, sink, kept):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                kept += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    with listener.accept()[0] as near, Connection(target) as far:
        back = threading.Thread(target=pump, args=(far.socket, near, heard[1]))
        back.start()
        pump(near, far.socket, heard[0])
        back.join()


def test_peer_traffic_shows_no_name_and_a_replay_of_it_changes_nothing(secure_site):
    [founder] = secure_site.grow(1)
    create_topic(founder.address, "secret-recipes")
    heard = [bytearray(), bytearray()]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, args=(listener, founder.peer_address, heard))
        thread.start()
        joiner = secure_site.make()
        joiner.command[joiner.command.index("--join") + 1] = f"127.0.0.1:{listener.getsockname()[1]}"
        joiner.start()
        thread.join()
    assert "secret-recipes" in metadata(joiner.address).topics
    assert b"secret-recipes" not in b"".join(heard)
    change(founder, "remove", joiner.node_id)

    # The replay holds a request to join.
    with Connection(founder.peer_address) as stranger:
        answer = stranger.send_and_await_close(bytes(heard[0]))
    assert len(answer) < 600 < len(heard[1])
    wait_for("the log to say so", lambda: "without this cluster's secret" in founder.log.read_text())
    assert set(status(founder).members) == {founder.node_id}


def test_a_new_secret_is_not_sent_across_the_network_in_the_clear(pipit, tmp_path):
    with private_network() as network:
        gateway = network.add_host()
        node = Node([*gateway.prefix, *pipit], tmp_path, secret=new_secret(pipit), host=gateway.address)
        with node.killed_at_exit():
            node.start()
            command = [*network.clients.prefix, *pipit, "cluster", "change-secret", "--yes", "-b", node.address]
            refused = subprocess.run(command, capture_output=True, text=True, env=clean_env(), timeout=PATIENCE_SECONDS, check=False)
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "would cross the network in the clear" in refused.stderr
            assert "the new secret: " in change(node, "change-secret")

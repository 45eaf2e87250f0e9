"""Blank cards find each other, and clients find them by name."""

import random
import re
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

from rig.avahi import running_avahi
from rig.paths import ROOT
from rig.shell import Shell
from rig.waiting import wait_for
from system.fleet.conftest import OPEN

GROUP = ("224.0.0.251", 5353)


def provisioned(pipit, folder):
    """The fleet of docs/fleet.md."""
    page = (ROOT / "docs/fleet.md").read_text()
    [sheet, template] = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("csv", "toml"))
    hashed = Shell(pipit).ok("user hash", stdin="the-password\n").strip()
    (folder / "sites.csv").write_text(sheet)
    (folder / "template.toml").write_text(template.replace("scram1:...", hashed))
    Shell(pipit).ok("provision", folder / "sites.csv")
    return folder / "sites"


def test_a_site_forms_serves_by_name_and_re_forms_at_new_addresses(pipit, tmp_path, network, shop):
    sites = provisioned(pipit, tmp_path)
    site, ca = shop(3, sites / "shop42/pipit.toml"), sites / "shop42.tls/ca.pem"
    for node in site.nodes:
        node.shell.env |= {"PIPIT_USER": "admin", "PIPIT_PASSWORD": "the-password", "PIPIT_CA": str(ca)}
    with running_avahi(site.nodes[0].host, tmp_path, "gw1"), running_avahi(network.clients, tmp_path, "till") as at_the_till:
        started = time.monotonic()
        site.switch_on()
        for node in site.nodes:
            node.wait_until_ready()
        print(f"formed in {time.monotonic() - started:.1f} s")
        cluster = site.settle()
        assert site.nodes[0].host.address in subprocess.check_output([*at_the_till, "getent", "hosts", "gw1.local"], text=True)
        command = [*at_the_till, sys.executable, Path(__file__).with_name("sensor.py"), "shop42.local", "the-password", ca]
        sensor = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        try:

            def sell(item):
                print(item, file=sensor.stdin)
                assert sensor.stdout.readline() == f"{item}\n"

            sell("bread")
            for node in site.nodes:
                node.process.kill()
            for node in site.nodes:
                node.process.wait()
                node.host.ip("address flush dev lan0")
            site.switch_on()
            wait_for("the nodes to miss each other", lambda: all(it.log.read_text().count("--- start") == 2 for it in site.nodes))
            time.sleep(2)
            for number, node in enumerate(site.nodes):
                node.host.ip(f"address add 192.0.2.{100 + number}/24 dev lan0")
            sell("milk")
        finally:
            sensor.kill()
            sensor.communicate()
    assert site.settle() == cluster
    till = Shell(pipit, bootstrap="shop42.local", ca=ca, user="till", password="the-password")
    assert till.ok("consume sales") == "bread\nmilk\n"
    assert "not allowed" in till.refused("produce prices", stdin="free\n")


def test_two_sites_stay_apart_on_link_local_addresses_whatever_else_is_said(network, shop):
    short, whole = shop(3), shop(2)
    for number, node in enumerate(short.nodes + whole.nodes):
        node.host.ip("address flush dev lan0", f"address add 169.254.{number + 1}.7/16 scope link dev lan0")
    network.clients.ip("address add 169.254.9.9/16 scope link dev lan0")
    with socket.socket(type=socket.SOCK_DGRAM) as forger:
        forger.bind(("169.254.9.9", 0))
        forger.settimeout(0.2)
        short.nodes[0].spawn()
        whole.switch_on()

        def overhear():
            forger.sendto(b"\0\1\0\0\0\1" + bytes(6) + b"\x06_pipit\x04_tcp\x05local\0\0\x0c\0\1", GROUP)
            try:
                return forger.recv(2048)
            except TimeoutError:
                return None

        genuine, noise = wait_for("a node's answer", overhear), random.Random(1)
        with socket.create_server(("169.254.9.9", 9093)) as trap:
            for _ in range(3000):
                forged = bytearray(re.sub(rb"169\.254\.\d\.7", b"169.254.9.9", genuine))
                for _ in range(noise.randrange(4)):
                    forged[noise.randrange(len(forged))] = noise.randrange(256)
                forger.sendto(forged[: noise.choice([None, noise.randrange(len(forged))])], GROUP)
                time.sleep(0.001)
            cluster = whole.settle()
            wait_for("it to say why it waits", lambda: "this one sees 1, itself included" in short.nodes[0].log.read_text())
            trap.setblocking(False)
            assert not select.select([trap], [], [], 0)[0]
    short.nodes[2].spawn()
    report = short.nodes[0].wait_for_status("a site with one card dead", lambda it: len(it["nodes"]) == 2)
    assert (report["cluster_id"] != cluster, "too-few-nodes" in [it["kind"] for it in report["problems"]]) == (True, True)
    assert len(whole.nodes[0].shell.json("status")["nodes"]) == 2


def test_without_multicast_the_nodes_point_to_cluster_join_which_then_works(network, shop):
    site = shop(2, OPEN + 'http.listen = "127.0.0.1"\n')
    network.block_multicast()
    site.switch_on()
    node = site.nodes[0]
    wait_for("its complaint", lambda: "list them in cluster.join if the network blocks multicast" in node.log.read_text())
    assert "`pipit doctor` there says why" in node.shell.refused("status", code=3)
    said = node.shell.run(f"doctor --config {site.file} --data-dir {node.card}").stdout
    assert ("mDNS shows 0 other nodes" in said, "the network blocks multicast, so list them in cluster.join" in said) == (True, True)
    site.file.write_text(f"cluster.join = {[each.host.address for each in site.nodes]}\n{site.file.read_text()}")
    for each in site.nodes:
        each.kill()
    site.switch_on()
    site.settle()

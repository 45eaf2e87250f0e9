"""offline_site PIPIT LINES FOLDER: the main job on a LAN with no way out. Run it in new network and mount namespaces."""

import subprocess
import sys
from pathlib import Path

from rig.pipit import running_cluster
from system.main_job import run_main_job
from system.records import read_lines

HOSTS = ("192.0.2.11", "192.0.2.12", "192.0.2.13")


def build_lan() -> None:
    if any(name != "lo" for name in _interfaces_with_addresses()):
        sys.exit("this is not a new network namespace; refusing to change it")
    commands = ["link set lo up", "link add lan type veth peer name switch", "link set lan up", "link set switch up"]
    commands += [f"address add {host}/24 dev lan" for host in HOSTS]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    for names in ("/etc/resolv.conf", "/etc/hosts"):
        if Path(names).exists():
            subprocess.run(["mount", "--bind", "/dev/null", names], check=True)


def _interfaces_with_addresses() -> list[str]:
    listing = subprocess.run(["ip", "-oneline", "address"], stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.split()[1] for line in listing.splitlines()]


def main() -> None:
    pipit, lines, folder = sys.argv[1:]
    build_lan()
    routes = subprocess.run(["ip", "route"], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert [route.split()[0] for route in routes.splitlines()] == ["192.0.2.0/24"]
    with running_cluster([[pipit]] * 3, Path(folder), HOSTS) as cluster:
        run_main_job(cluster, read_lines(Path(lines)))


if __name__ == "__main__":
    main()

"""Ports that stay free while a broker is down, even with other test runs on the machine."""

import random
import socket

# Below Linux's ephemeral range, so that no outgoing connection takes one.
_RANGE = range(20000, 32000)
_claims: list[socket.socket] = []


def reserve_port() -> int:
    """A free TCP port that no other run of the rig will pick until this process ends."""
    for port in random.sample(_RANGE, 1000):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0pipit-rig-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port
    raise RuntimeError("no free port")

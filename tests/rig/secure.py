"""pipit with an administrator, a site CA and a listener of each kind. Its first listener stays open, for the rest of the rig."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.pipit import Binary, Listeners, Node, Settings, run, running_node
from rig.sasl import Login
from rig.site import Site, empty_site

ADMIN = Login("admin", "the-first-administrator")
LISTENERS: Listeners = {
    "sasl": {"allow_anonymous": "false"},
    "guests": {"allow_anonymous": "by-acl"},
    "tls": {"allow_anonymous": "false", "tls": "true"},
    "certified": {"allow_anonymous": "false", "tls": "true", "client_certificates": "required"},
}


class Authority:
    """What `pipit tls init` makes."""

    def __init__(self, binary: Binary, folder: Path) -> None:
        self.folder = folder
        self.ca = folder / "ca.pem"
        self.settings: Settings = {"tls.issuer": folder / "gateway.pem", "tls.ca": self.ca}
        self._binary = binary
        run(binary, "tls", "init", str(folder))

    def client(self, name: str) -> tuple[Path, Path]:
        """The certificate and the key of User:CN=name."""
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}-key.pem"
        if not certificate.exists():
            run(self._binary, "tls", "client", str(self.folder), name)
        return certificate, key

    def context(self, client: str | None = None) -> ssl.SSLContext:
        """Trusts this CA alone, and checks the broker's name."""
        context = ssl.create_default_context(cafile=self.ca)
        if client:
            context.load_cert_chain(*self.client(client))
        return context


def _settings(authority: Authority, more: Settings | None) -> dict[str, object]:
    return {"auth.admin_password": ADMIN.password, "groups.initial_rebalance_delay": "0s", **authority.settings, **(more or {})}


@contextmanager
def running_secure_node(binary: Binary, folder: Path, authority: Authority, settings: Settings | None = None) -> Iterator[Node]:
    with running_node(binary, folder, _settings(authority, settings), listeners=LISTENERS) as node:
        yield node


@contextmanager
def empty_secure_site(binary: Binary, folder: Path, authority: Authority) -> Iterator[Site]:
    with empty_site(binary, folder) as site:
        site.settings, site.listeners = _settings(authority, None), LISTENERS
        yield site

"""One user on both brokers."""

from functools import partial
from typing import Any

from rig.access import Acl, add_acls, add_user, new_login, remove_acls
from rig.messages import Message
from rig.sasl import Login, can_log_in, logged_in
from rig.waiting import wait_for
from system.differential.pair import Pair

# Kafka has to know these from the start.
PLAIN_LOGINS = [Login("plain", "plain password", "PLAIN"), Login("other", "other password", "PLAIN")]


def enrol(both: Pair, login: Login, *mechanisms: str) -> Login:
    for side in both.sides:
        add_user(side.address, login, mechanisms or [login.mechanism])
        # Kafka describes a credential a moment before it accepts it.
        wait_for("the login to work", partial(can_log_in, side.listeners["sasl"], login))
    return login


class User:
    """Logged in, with no rights at first. No answer to it may give away one of its `secrets`."""

    def __init__(self, both: Pair, source: str | None = None) -> None:
        self.both = both
        self.login = enrol(both, new_login())
        self.secrets: list[str] = []
        self._acls: set[Acl] = set()
        self.come_from(source)

    def come_from(self, source: str | None) -> None:
        """The next request goes on a new connection."""
        for side in self.both.sides:
            side.hang_up(self.login.name)
            side.routes[self.login.name] = partial(logged_in, side.listeners["sasl"], self.login, source=source)

    def has_only(self, *acls: Acl) -> None:
        for side in self.both.sides:
            if gone := self._acls - set(acls):
                remove_acls(side.address, self.login.principal, *gone)
            if new := set(acls) - self._acls:
                add_acls(side.address, self.login.principal, *new)
        self._acls = set(acls)

    def ask(self, case: str, **request: Any) -> Message:
        return self.also(case, self.both.api, self.both.version, **request)

    def also(self, case: str, api: str, version: int, **request: Any) -> Message:
        answer = self.both.begin(case, self.login.name, api, version, request, self.secrets)()
        if api == "SaslHandshake":
            for side in self.both.sides:
                side.hang_up(self.login.name)
        return answer

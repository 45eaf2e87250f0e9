"""Users, ACLs and quotas, made over Kafka's protocol. Each `address` is that of a listener where anyone may do everything."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from rig.calls import call
from rig.messages import Message
from rig.sasl import SCRAMS, Login, salted_password
from rig.waiting import wait_for
from rig.wire import Connection

# Kafka's numbers. In a filter, ANY stands for each kind of value.
ANY = 1
TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = range(2, 6)
MATCH, LITERAL, PREFIXED = range(2, 5)
DENY, ALLOW = 2, 3
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE, CLUSTER_ACTION, DESCRIBE_CONFIGS, ALTER_CONFIGS, IDEMPOTENT_WRITE = range(2, 13)
THE_CLUSTER = "kafka-cluster"


@dataclass(frozen=True)
class Acl:
    """An ACL but for whom it concerns."""

    operation: int
    kind: int
    name: str = THE_CLUSTER
    pattern: int = LITERAL
    permission: int = ALLOW
    host: str = "*"

    def creation(self, principal: str) -> Message:
        resource = {"resource_type": self.kind, "resource_name": self.name, "resource_pattern_type": self.pattern}
        return {**resource, "principal": principal, "host": self.host, "operation": self.operation, "permission_type": self.permission}

    def filter(self, principal: str) -> Message:
        resource = {"resource_type_filter": self.kind, "resource_name_filter": self.name, "pattern_type_filter": self.pattern}
        entry = {"principal_filter": principal, "host_filter": self.host, "operation": self.operation, "permission_type": self.permission}
        return resource | entry


def acl_filter(**given: object) -> Message:
    """Matches every ACL, except as given."""
    anything = dict.fromkeys(("resource_type_filter", "pattern_type_filter", "operation", "permission_type"), ANY)
    return {**anything, **dict.fromkeys(("resource_name_filter", "principal_filter", "host_filter")), **given}


def credential(login: Login, iterations: int = 4096, salt: bytes = b"a pinch of salt") -> Message:
    """An upsertion of AlterUserScramCredentials."""
    salted = salted_password(login.mechanism, login.password, salt, iterations)
    return {"name": login.name, "mechanism": SCRAMS[login.mechanism][0], "iterations": iterations, "salt": salt, "salted_password": salted}


def new_login(stem: str = "user") -> Login:
    return Login(f"{stem}-{uuid.uuid4().hex[:8]}", f"password-{uuid.uuid4().hex}")


def _change(connection: Connection, api: str, version: int, outcomes: str, **request: object) -> None:
    if failed := [each for each in call(connection, api, version, **request)[outcomes] if each["error_code"]]:
        raise RuntimeError(f"{api} failed: {failed}")


def _wait_for_credentials(connection: Connection, name: str, count: int) -> None:
    def known() -> bool:
        [user] = call(connection, "DescribeUserScramCredentials", 0, users=[{"name": name}])["results"]
        return len(user["credential_infos"]) == count

    wait_for(f"{count} credentials of {name}", known, interval_seconds=0.002)


def add_user(address: str, login: Login | None = None, mechanisms: Sequence[str] = tuple(SCRAMS)) -> Login:
    """Makes a user, by default with a new name, and waits until this broker knows it."""
    login = login or new_login()
    with Connection(address) as connection:
        # A request may name a user only once.
        for mechanism in mechanisms:
            upsertion = credential(Login(login.name, login.password, mechanism))
            _change(connection, "AlterUserScramCredentials", 0, "results", upsertions=[upsertion])
        _wait_for_credentials(connection, login.name, len(mechanisms))
    return login


def delete_user(address: str, name: str) -> None:
    with Connection(address) as connection:
        for number, _hash in SCRAMS.values():
            _change(connection, "AlterUserScramCredentials", 0, "results", deletions=[{"name": name, "mechanism": number}])
        _wait_for_credentials(connection, name, 0)


def wait_for_acls(connection: Connection, principal: str, acls: Sequence[Acl], there: bool = True) -> None:
    def applied() -> bool:
        return all(bool(call(connection, "DescribeAcls", 3, **acl.filter(principal))["resources"]) == there for acl in acls)

    wait_for(f"the ACLs of {principal}", applied, interval_seconds=0.002)


def add_acls(address: str, principal: str, *acls: Acl) -> None:
    """Waits until this broker goes by them."""
    with Connection(address) as connection:
        _change(connection, "CreateAcls", 3, "results", creations=[acl.creation(principal) for acl in acls])
        wait_for_acls(connection, principal, acls)


def remove_acls(address: str, principal: str, *acls: Acl) -> None:
    with Connection(address) as connection:
        _change(connection, "DeleteAcls", 3, "filter_results", filters=[acl.filter(principal) for acl in acls])
        wait_for_acls(connection, principal, acls, there=False)


def set_quotas(address: str, entity: dict[str, str | None], **rates: float) -> None:
    """`entity` has a name for `user`, for `client-id` or for both. None is the default."""
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    operations = [{"key": key, "value": value} for key, value in rates.items()]
    with Connection(address) as connection:
        _change(connection, "AlterClientQuotas", 1, "entries", entries=[{"entity": parts, "ops": operations}])

"""Every API, for a client that has not logged in, that has no rights, and that has just enough."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest

from rig.access import ALL, CLUSTER, CLUSTER_ACTION, DENY, DESCRIBE, GROUP, TOPIC, TRANSACTIONAL_ID, Acl
from rig.messages import api_names, described_versions
from rig.wire import Connection
from system.differential.manual import documented_versions
from system.differential.rules import OTHER_FORMS, RULES
from system.differential.scene import EmptyScene, Scene
from system.differential.side import CLOSED, Side
from system.differential.user import User

# Of a topic, a group, the cluster and a transactional id.
REFUSALS = {29, 30, 31, 53}
UNSUPPORTED_VERSION = 35
# Where an older version, which clients still send, has another shape or other rules.
ALSO_IN = {"Produce": 12, "Fetch": 12, "OffsetCommit": 9, "OffsetFetch": 7, "FindCoordinator": 3, "AddPartitionsToTxn": 3}
# This right is a second way to some APIs.
NOT_A_BROKER = Acl(CLUSTER_ACTION, CLUSTER, permission=DENY)


def forms(api, version):
    others = {name: rule for name, (since, rule) in OTHER_FORMS.get(api, {}).items() if version >= since}
    return {"plain": RULES[api], **others}


def error_codes(answer):
    if isinstance(answer, dict):
        return {value for name, value in answer.items() if name in ("error_code", "partition_error_code")} | error_codes(
            list(answer.values())
        )
    return set().union(*map(error_codes, answer)) if isinstance(answer, list) else set()


def newest(api):
    return documented_versions()[api][-1]


def test_each_advertised_api_has_a_rule(brokers):
    with ExitStack() as closing:
        answer = Side(brokers[1], closing).call("ApiVersions", 0, {})
    advertised = {api_names()[each["api_key"]]: range(each["min_version"], each["max_version"] + 1) for each in answer["api_keys"]}
    assert advertised == {api: documented_versions()[api] for api in RULES}


@pytest.mark.parametrize(("api", "version"), [(api, newest(api)) for api in RULES])
def test_without_a_login_and_without_rights(both, api):
    user, scene, nothing = User(both), Scene(both), EmptyScene(both)
    user.secrets = [scene.topic]
    for side in both.sides:
        side.routes["stranger"] = partial(Connection, side.listeners["sasl"])
    for version in (each for each in documented_versions()[api] if each in described_versions(api)):
        for form, rule in forms(api, version).items():
            request, needs = rule(scene, version)
            answer = both.begin(f"{form}, no login", "stranger", api, version, request, user.secrets)()
            assert answer == CLOSED or api in ("ApiVersions", "SaslHandshake")
            for side in both.sides:
                side.hang_up("stranger")
            answer = user.also(f"{form}, no rights", api, version, **request)
            assert answer != CLOSED
            if needs:
                user.also(f"{form}, missing, no rights", api, version, **rule(nothing, version)[0])
    scene.look("after the refusals")
    scene.clear()


@pytest.mark.parametrize(
    ("api", "version"), [(api, each) for api in RULES for each in documented_versions()[api] if each not in described_versions(api)]
)
def test_a_version_that_kafka_has_dropped_is_refused_like_its_oldest(both, api, version):
    user, scene, (kafka, pipit), oldest = User(both), Scene(both), both.sides, described_versions(api)[0]
    pipit.routes["stranger"] = partial(Connection, pipit.listeners["sasl"])
    for it in (scene, EmptyScene(both)):
        request, _needs = RULES[api](it, version)
        both.compare("no login", api, version, CLOSED, pipit.call(api, version, request, "stranger"))
        ours = pipit.call(api, version, request, user.login.name)
        if api == "Produce":
            # These are advertised and not served.
            assert ours == pipit.call(api, version, request)
            assert error_codes(ours) <= {UNSUPPORTED_VERSION}
        else:
            both.compare("no rights", api, version, error_codes(kafka.call(api, oldest, request, user.login.name)), error_codes(ours))
        assert it is scene or scene.topic not in repr(ours)
    scene.look("after the refusals")


def merged(request, other):
    """With the items of both in each list."""
    return {name: value + other[name] if isinstance(value, list) and value != other[name] else value for name, value in request.items()}


@pytest.mark.parametrize(
    ("api", "version", "form"),
    [
        (api, version, form)
        for api, version in [*((api, newest(api)) for api in RULES), *ALSO_IN.items()]
        for form in forms(api, version)
        if not api.startswith(("Sasl", "ApiVersions", "DescribeCluster"))
    ],
)
def test_with_just_enough_rights_and_with_one_less(both, api, version, form):
    user, scene, nothing, rule = User(both), Scene(both), EmptyScene(both), forms(api, version)[form]
    request, needs = rule(scene, version)
    refused = []
    for need in needs:
        if len(needs) > 1:
            user.has_only(*set(needs) - {need})
            refused.append(user.ask(f"{form}, without {need.operation} on {need.kind}", **request))
        user.has_only(*(replace(each, operation=ALL) for each in needs), replace(need, permission=DENY), NOT_A_BROKER)
        refused.append(user.ask(f"{form}, all but {need.operation} on {need.kind}", **request))

    missing, needs_of_missing = rule(nothing, version)
    if any(need.operation != DESCRIBE for need in needs):
        user.has_only(Acl(DESCRIBE, CLUSTER), *(Acl(DESCRIBE, kind, "*") for kind in (TOPIC, GROUP, TRANSACTIONAL_ID)))
        refused.append(user.ask(f"{form}, may only describe", **request))
        user.ask(f"{form}, missing, may only describe", **missing)
    user.has_only(*needs_of_missing)
    user.ask(f"{form}, missing, enough", **missing)

    if needs[0].kind != CLUSTER and any(isinstance(value, list) for value in request.values()):
        other = Scene(both)
        allowed, needs_of_allowed = rule(other, version)
        user.has_only(*needs_of_allowed)
        user.ask(f"{form}, mixed", **merged(allowed, request))
        other.clear()
    scene.look("after the refusals")

    user.has_only(*needs)
    answer = user.ask(f"{form}, enough", **request)
    assert not error_codes(answer) & REFUSALS
    assert answer not in refused
    scene.clear()

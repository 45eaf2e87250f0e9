"""Setting and finding quotas. They are far above what any test sends."""

import pytest

EXACT, DEFAULT, SPECIFIED = range(3)
PLENTY = 1e12


def entry(entity, *removed, **values):
    operations = [*({"key": key, "remove": True} for key in removed), *({"key": key, "value": value} for key, value in values.items())]
    pairs = entity.items() if isinstance(entity, dict) else entity
    return {"entity": [{"entity_type": kind, "entity_name": name} for kind, name in pairs], "ops": operations}


def entities(user, client):
    users, clients = ({"user": user}, {"user": None}), ({"client-id": client}, {"client-id": None})
    return [*users, *clients, *(one | other for one in users for other in clients)]


def remove(both, *gone):
    entries = [entry(entity, "producer_byte_rate", "consumer_byte_rate") for entity in gone]
    both.also("remove", "AlterClientQuotas", 1, entries=entries)
    both.settle()


@pytest.mark.api("AlterClientQuotas")
def test_alter_client_quotas(both):
    name = both.name("someone")
    user, odd = {"user": name}, {"user": f"CN={name}, ü/%"}

    def show(case):
        both.settle()
        return both.also(case, "DescribeClientQuotas", 1, components=[{"entity_type": "user", "match": name}])["entries"]

    good = entry(user, producer_byte_rate=PLENTY)
    both.ask("only asking", entries=[good], validate_only=True)
    both.ask("kind twice", entries=[entry([("user", name), ("user", name + "x")], producer_byte_rate=PLENTY)], validate_only=True)
    both.ask("entity twice", entries=[good, entry(user, consumer_byte_rate=PLENTY)], validate_only=True)
    for case, refused in {
        "no entity": entry({}, producer_byte_rate=PLENTY),
        "unknown kind": entry({"tenant": name}, producer_byte_rate=PLENTY),
        "empty name": entry({"user": ""}, producer_byte_rate=PLENTY),
        "user and address": entry(user | {"ip": "192.0.2.7"}, producer_byte_rate=PLENTY),
        "rate of an address": entry({"ip": "192.0.2.7"}, producer_byte_rate=PLENTY),
        "unknown key": entry(user, producer_byte_rate=PLENTY, rate=1),
        "unknown key removed": entry(user, "rate"),
        "key twice": entry(user, "producer_byte_rate", producer_byte_rate=PLENTY),
        "no change": entry(user),
        "removal of nothing": entry(user, "consumer_byte_rate"),
        **{f"rate {rate}": entry(user, consumer_byte_rate=rate) for rate in (0, -1, 0.5, 1000.5, 1e19, float("inf"))},
    }.items():
        both.ask(case, entries=[refused])
    assert not show("unchanged")
    both.ask("nothing", entries=[])
    both.ask("good and bad", entries=[good, entry({"tenant": name}, producer_byte_rate=PLENTY)])
    both.ask("another key", entries=[entry(user, consumer_byte_rate=1)])
    assert len(show("both keys")[0]["values"]) == 2
    both.ask("one goes, one changes", entries=[entry(user, "consumer_byte_rate", producer_byte_rate=2 * PLENTY)])
    show("one key")
    every = [*entities(name, both.name("client")), odd]
    both.ask("each kind", entries=[entry(entity, producer_byte_rate=PLENTY) for entity in every])
    both.settle()
    both.also("each kind", "DescribeClientQuotas", 1)
    remove(both, *every)
    assert not show("removed")


@pytest.mark.api("DescribeClientQuotas")
def test_describe_client_quotas(both):
    user, client = both.name("someone"), both.name("client")
    entries = [entry(entity, consumer_byte_rate=PLENTY + index) for index, entity in enumerate(entities(user, client))]
    both.also("set", "AlterClientQuotas", 1, entries=entries)
    both.settle()

    def choices(kind, name):
        return [[], [(kind, EXACT, name)], [(kind, EXACT, "other")], [(kind, DEFAULT, None)], [(kind, SPECIFIED, None)]]

    odd = [[("user", EXACT, None)], [("user", EXACT, "")], [("user", DEFAULT, user)], [("user", SPECIFIED, user)], [("user", 9, None)]]
    odd += [[("", DEFAULT, None)], [("tenant", DEFAULT, None)], [("user", DEFAULT, None)] * 2, [("ip", SPECIFIED, None)]]
    odd += [[("ip", DEFAULT, None), ("user", DEFAULT, None)]]
    for parts in [*(one + other for one in choices("user", user) for other in choices("client-id", client)), *odd]:
        components = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in parts]
        for strict in (False, True):
            both.ask(f"{parts}, strict {strict}", components=components, strict=strict)
    remove(both, *entities(user, client))

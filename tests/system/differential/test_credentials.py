"""Users' SCRAM credentials."""

from dataclasses import replace

import pytest

from rig.access import credential, new_login
from rig.sasl import can_log_in
from system.differential.user import enrol


def deletion(login, mechanism=1):
    return {"name": login.name, "mechanism": mechanism}


@pytest.mark.api("AlterUserScramCredentials")
def test_alter_credentials(both):
    # Kafka can lose a credential that is set by the request that deletes its mechanism's last one.
    enrol(both, new_login("bystander"))
    login, other = new_login(), new_login()
    longer, changed = replace(login, mechanism="SCRAM-SHA-512"), replace(login, password="another")
    good = credential(login)

    def ask(case, *upsertions, deletions=()):
        both.ask(case, upsertions=list(upsertions), deletions=list(deletions))

    def show(case, *working):
        both.settle()
        both.also(case, "DescribeUserScramCredentials", 0, users=[{"name": login.name}, {"name": other.name}])
        for side in both.sides:
            assert [each for each in (login, longer, changed) if can_log_in(side.listeners["sasl"], each)] == list(working), case

    for case, change in {
        "no name": {"name": ""},
        "mechanism 0": {"mechanism": 0},
        "mechanism 3": {"mechanism": 3},
        **{f"{count} iterations": {"iterations": count} for count in (-1, 0, 4095, 16385)},
    }.items():
        ask(case, good | change)
    ask("twice", good, good)
    ask("both set", good, credential(longer))
    ask("both deleted", deletions=[deletion(login), deletion(login, 2)])
    ask("absent, set and deleted", good, deletions=[deletion(login)])
    ask("unknown user deleted", deletions=[deletion(login)])
    ask("no name deleted", deletions=[{"name": "", "mechanism": 1}])
    ask("nothing")
    show("none")

    ask("good and bad", good, credential(other, 1))
    ask("unknown mechanism deleted", deletions=[deletion(login, 0)])
    ask("absent mechanism deleted", deletions=[deletion(login, 2)])
    ask("deleted twice", deletions=[deletion(login)] * 2)
    ask("set and deleted", credential(changed), deletions=[deletion(login)])
    show("one", login)
    ask("second", credential(longer, 16384, salt=bytes(100)))
    ask("another password", credential(changed, 4097))
    show("two", longer, changed)
    ask("one deleted, another user set", credential(other), deletions=[deletion(login)])
    show("one left", longer)
    ask("last deleted", deletions=[deletion(login, 2)])
    show("deleted")


@pytest.mark.api("DescribeUserScramCredentials")
def test_describe_credentials(both):
    one, two = enrol(both, new_login()).name, enrol(both, new_login("a=b,c d"), "SCRAM-SHA-256", "SCRAM-SHA-512").name
    both.settle()
    for case, names in {
        "some": [one, two],
        "unknown": [one, "nobody"],
        "twice": [one, one, two],
        "no name": [""],
        "empty list": [],
    }.items():
        both.ask(case, users=[{"name": name} for name in names])
    both.ask("all", users=None)

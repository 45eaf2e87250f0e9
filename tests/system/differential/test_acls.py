"""Making, finding and deleting ACLs."""

from dataclasses import replace

import pytest

from rig.access import (
    ALL,
    ALLOW,
    ANY,
    CLUSTER,
    DENY,
    GROUP,
    LITERAL,
    MATCH,
    PREFIXED,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    Acl,
    acl_filter,
    add_acls,
)

UNKNOWN, NO_SUCH = 0, 99
DELEGATION_TOKEN, USER = 6, 7


def show(both, case, principal):
    both.settle()
    return both.also(case, "DescribeAcls", 3, **acl_filter(principal_filter=principal))["resources"]


@pytest.mark.api("CreateAcls")
def test_create_acls(both):
    principal, plain = f"User:{both.name('someone')}", Acl(READ, TOPIC, both.name("topic"))
    cases = {
        "plain": plain,
        "again": plain,
        "denied": replace(plain, permission=DENY),
        "prefix": replace(plain, pattern=PREFIXED),
        "wildcard": replace(plain, name="*"),
        "not a topic's name": replace(plain, name="a b/ü"),
        "group": replace(plain, kind=GROUP),
        "transactional id": replace(plain, kind=TRANSACTIONAL_ID),
        "cluster": Acl(ALL, CLUSTER),
        "another cluster": Acl(ALL, CLUSTER, "other"),
        "any cluster": Acl(ALL, CLUSTER, "*"),
        "cluster as a prefix": Acl(ALL, CLUSTER, pattern=PREFIXED),
        "token": replace(plain, kind=DELEGATION_TOKEN),
        "user": replace(plain, kind=USER),
        "no name": replace(plain, name=""),
        "no prefix": replace(plain, name="", pattern=PREFIXED),
        "matching pattern": replace(plain, pattern=MATCH),
        **{
            f"host {host!r}": replace(plain, host=host)
            for host in ("192.0.2.7", "192.0.2.0/24", "2001:db8:0:0:0:0:0:7", "::1", "gateway", "")
        },
        **{f"operation {number}": replace(plain, operation=number) for number in range(ALL, 16)},
    }
    for field in ("kind", "pattern", "operation", "permission"):
        cases |= {f"{field} {number}": replace(plain, **{field: number}) for number in (UNKNOWN, ANY, NO_SUCH)}
    for case, acl in cases.items():
        both.ask(case, creations=[acl.creation(principal)])
    other = replace(plain, name="other")
    both.ask("good and bad", creations=[each.creation(principal) for each in (other, cases["no name"], other)])
    both.ask("good and unknown", creations=[each.creation(principal) for each in (replace(plain, name="third"), cases["kind 99"])])
    both.ask("nothing", creations=[])
    assert show(both, "made", principal)

    for odd in ("", "nobody", "User:", ":nobody", "user:nobody", "Group:nobody", "User:CN=door,O=a:b"):
        both.ask(f"principal {odd!r}", creations=[plain.creation(odd)])
    both.settle()
    both.also("odd principals", "DescribeAcls", 3, **acl_filter(resource_name_filter=plain.name))


def assorted(both):
    """ACLs of a new principal, and filters that choose among them."""
    principal, name = f"User:{both.name('someone')}", both.name("topic")
    plain = Acl(READ, TOPIC, name)
    acls = [plain, replace(plain, permission=DENY), replace(plain, operation=ALL), replace(plain, host="192.0.2.7")]
    acls += [replace(plain, pattern=PREFIXED), Acl(WRITE, TOPIC, name[:7], PREFIXED), Acl(WRITE, TOPIC, name + "x", PREFIXED)]
    acls += [Acl(WRITE, TOPIC, "*"), Acl(READ, GROUP, name), Acl(ALL, CLUSTER)]
    filters = {
        "everything": {},
        "exactly one": plain.filter(principal),
        "name": {"resource_name_filter": name},
        "empty name": {"resource_name_filter": ""},
        "wildcard": {"resource_name_filter": "*"},
        "literal": {"pattern_type_filter": LITERAL},
        "prefixes": {"pattern_type_filter": PREFIXED, "resource_name_filter": name},
        "all that match": {"pattern_type_filter": MATCH, "resource_name_filter": name, "resource_type_filter": TOPIC},
        "match without a name": {"pattern_type_filter": MATCH},
        "groups": {"resource_type_filter": GROUP},
        "host": {"host_filter": "192.0.2.7"},
        "any host": {"host_filter": "*"},
        "read": {"operation": READ},
        "all": {"operation": ALL},
        "allowed": {"permission_type": ALLOW},
        "any user": {"principal_filter": "User:*", "resource_name_filter": name},
        "no principal": {"principal_filter": "nobody"},
        "every principal": {"principal_filter": None, "resource_name_filter": name},
    }
    for field in ("resource_type_filter", "pattern_type_filter", "operation", "permission_type"):
        filters |= {f"{field} {number}": {field: number} for number in (UNKNOWN, NO_SUCH)}
    for side in both.sides:
        add_acls(side.address, principal, *acls)
    return principal, acls, {case: acl_filter(principal_filter=principal) | given for case, given in filters.items()}


@pytest.mark.api("DescribeAcls")
def test_describe_acls(both):
    _, _, filters = assorted(both)
    for case, chosen in filters.items():
        both.ask(case, **chosen)


@pytest.mark.api("DeleteAcls")
def test_delete_acls(both):
    principal, acls, filters = assorted(both)
    for case, chosen in filters.items():
        both.ask(case, filters=[chosen])
        both.also(case, "CreateAcls", 3, creations=[acl.creation(principal) for acl in acls])
    both.ask("good and unknown", filters=[filters["groups"], filters["operation 99"]])
    both.also("again", "CreateAcls", 3, creations=[acl.creation(principal) for acl in acls])
    both.ask("overlapping", filters=[filters["read"], filters["name"], filters["read"]])
    assert show(both, "the rest", principal)
    both.ask("the rest", filters=[filters["everything"]])
    both.ask("again", filters=[filters["everything"]])
    both.ask("nothing", filters=[])
    assert not show(both, "none", principal)

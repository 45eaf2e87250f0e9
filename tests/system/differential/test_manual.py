"""The manual, the broker and this suite agree on what is served and on what differs."""

import re
from contextlib import ExitStack
from pathlib import Path

from rig.messages import api_names
from system.clients import CLIENTS
from system.differential.compare import ABSENT, differences
from system.differential.deliberate import DELIBERATE
from system.differential.manual import MANUAL, documented_versions
from system.differential.side import Side


def test_the_table_of_apis_is_what_the_broker_advertises(node):
    with ExitStack() as closing:
        answer = Side(node, closing).call("ApiVersions", 0, {})
    advertised = {api_names()[each["api_key"]]: range(each["min_version"], each["max_version"] + 1) for each in answer["api_keys"]}
    assert advertised == documented_versions()


def test_each_api_is_compared_in_all_its_versions():
    sources = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    assert set(re.findall(r'^@pytest.mark.api\("(\w+)"\)', sources, re.MULTILINE)) == set(documented_versions())


def test_each_deliberate_difference_and_each_tested_client_is_in_the_manual():
    words = [*DELIBERATE, *(f"`{client.name}`" for client in CLIENTS)]
    assert [each for each in words if each not in MANUAL.read_text()] == []


def test_a_difference_is_found_at_any_depth_and_in_any_order():
    kafka = {"topics": [{"name": "a", "ids": [1, 2]}, {"name": "b", "error_code": 3, "error_message": "none"}, {"name": "c"}]}
    pipit = {"topics": [{"name": "b", "error_code": 3, "error_message": "other words"}, {"name": "a", "ids": [2, 1]}]}
    assert list(differences(kafka, pipit)) == [(".topics[a].ids", [1, 2], [2, 1]), (".topics[c]", {"name": "c"}, ABSENT)]

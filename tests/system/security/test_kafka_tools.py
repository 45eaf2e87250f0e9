"""kafka-acls and kafka-configs, as the administrator over TLS. Each call starts a JVM, so there are few."""

import re

import pytest

from rig.access import acl_filter
from rig.calls import call
from rig.sasl import MECHANISMS, Login, can_log_in, logged_in
from rig.secure import ADMIN
from rig.topics import ask_metadata, create_topic
from rig.wire import Connection
from system.cluster.test_kafka_tools import tool_at


@pytest.fixture
def tool(secure_node, authority, tmp_path):
    config = tmp_path / "admin.properties"
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    config.write_text(
        f"security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location={authority.ca}\nsasl.mechanism=SCRAM-SHA-512\n"
        f'sasl.jaas.config={module} required username="{ADMIN.name}" password="{ADMIN.password}";\n'
    )
    return lambda name, line: tool_at(name, secure_node.listeners["tls"], "--command-config", config, *line.split())


def test_a_user_is_made_allowed_and_limited(tool, secure_node):
    at = secure_node.listeners["sasl"]
    for name in ("doors.front", "secret"):
        create_topic(secure_node.address, name)
    user = "--entity-type users --entity-name door"
    tool("ConfigCommand", f"--alter {user} --add-config SCRAM-SHA-256=[iterations=8192,password=open-sesame]")
    assert [each for each in MECHANISMS if can_log_in(at, Login("door", "open-sesame", each))] == ["PLAIN", "SCRAM-SHA-256"]
    tool("ConfigCommand", f"--alter {user} --add-config producer_byte_rate=1024,consumer_byte_rate=2048")
    printed = tool("ConfigCommand", "--describe --entity-type users")
    assert {"SCRAM-SHA-256=iterations=8192", "producer_byte_rate=1024.0", "consumer_byte_rate=2048.0"} <= set(re.split(r"[\s,]+", printed))

    resources = "--topic doors. --group doors. --resource-pattern-type prefixed"
    tool("AclCommand", f"--add --allow-principal User:door --producer --consumer {resources}")
    with logged_in(at, Login("door", "open-sesame")) as connection:
        assert set(ask_metadata(connection).topics) == {"doors.front"}
    printed = tool("AclCommand", "--list --topic doors.front --resource-pattern-type match")
    assert set(re.findall(r"principal=User:door, host=\*, operation=(\w+), permissionType=ALLOW", printed)) == {
        *("READ", "WRITE", "CREATE", "DESCRIBE")
    }
    tool("AclCommand", f"--remove --force {resources}")
    with Connection(secure_node.address) as connection:
        assert call(connection, "DescribeAcls", 3, **acl_filter())["resources"] == []

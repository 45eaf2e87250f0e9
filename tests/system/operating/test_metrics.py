"""/metrics against known traffic, and the example alert rules."""

import json
import re
import subprocess

import pytest

from rig.batches import batch_of
from rig.calls import call
from rig.partitions import RefusedError, append, fetch
from rig.paths import CACHE, ROOT
from rig.pipit import running_node
from rig.shell import Shell
from rig.topics import create_topic, metadata
from rig.waiting import wait_for
from rig.web import get, http_address, metrics, site_status, with_http
from rig.wire import Connection
from system.operating.conftest import HOSTILE

RULES = ROOT / "examples/alerts.yml"


def promtool(*arguments, stdin=""):
    result = subprocess.run([CACHE / "unpacked/promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_figures_are_those_of_the_traffic(pipit, site):
    create_topic(site.nodes[0].address, "readings", partitions=1)
    leader = site.nodes[metadata(site.nodes[0].address).topics["readings"][0].leader - 101]
    shell, batch = Shell(pipit, bootstrap=leader.address), batch_of(b"21.5")
    with Connection(leader.address) as connection:
        assert [append(connection, "readings", batch) for _ in range(70)] == list(range(70))
        with pytest.raises(RefusedError):
            append(connection, "readings", batch[:-1] + b"?")
        assert len(fetch(connection, "readings", 68)) == 2 * len(batch)
    shell.ok("group reset export --topic readings --to 45 --yes")
    site.settle()
    for node in site.nodes:
        own = {"produced_records": 70, "produced_bytes": 70 * len(batch), "fetched_bytes": 2 * len(batch), "refused_batches": 1}
        expected = {f"node_{name}_total": value * (node is leader) for name, value in own.items()} | {
            'topic_offsets{topic="readings"}': 70,
            'topic_size_bytes{topic="readings"}': 70 * len(batch),
            'group_lag_offsets{group="export"}': 25,
            'site_verdict{verdict="healthy"}': 1,
            "site_nodes_up": 3,
            "site_partitions": sum(map(len, metadata(node.address).topics.values())),
        }
        found = metrics(node)
        assert {name: found[name] for name in expected} == expected
    assert sum(site_status(leader)["history"]["records_in_per_second"]) > 0
    flushes = metrics(leader)["node_flash_flushes_total"]
    for _ in range(5):
        shell.ok("produce readings", stdin="one\n")
    wait_for("five more flushes", lambda: metrics(leader)["node_flash_flushes_total"] >= flushes + 5)


def test_promtool_accepts_the_metrics_whatever_the_names_and_their_number(pipit, tmp_path):
    with running_node(pipit, tmp_path, with_http()) as far:
        settings = {**with_http(), "uplink.bootstrap": far.address, "uplink.topics": "t0", "uplink.interval": "100ms"}
        (tmp_path / "near").mkdir()
        with running_node(pipit, tmp_path / "near", settings) as node, Connection(node.address) as connection:
            shell = Shell(pipit, bootstrap=node.address)
            call(
                connection, "CreateTopics", 4, topics=[{"name": f"t{n}", "num_partitions": 1, "replication_factor": 1} for n in range(250)]
            )
            shell.ok("produce t0", stdin="one\n")
            for group in (HOSTILE, "\n", "\\n"):
                shell.ok("group reset --topic t0 --to start --yes", group)
            for number in range(250):
                topics = [{"name": "t1", "partitions": [{"partition_index": 0, "committed_offset": 0}]}]
                call(connection, "OffsetCommit", 2, group_id=f"g{number}", generation_id_or_member_epoch=-1, topics=topics)
            wait_for("the uplink", lambda: metrics(node).get('uplink_sent_records_total{topic="t0"}') == 1)
            text = get(http_address(node), "/metrics").text
    promtool("check", "metrics", stdin=text)
    series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert (len(series), text.replace("\n", "").isprintable()) == (len(set(series)), True)
    assert [sum(it.startswith(f"pipit_{name}{{") for it in series) for name in ("topic_offsets", "group_lag_offsets")] == [200, 200]
    assert len(re.findall(r"^pipit_group_lag_offsets.* 1$", text, re.MULTILINE)) == 3
    served = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert served == set(re.findall(r"`(pipit_\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert set(re.findall(r"pipit_\w+", RULES.read_text())) <= served


def test_each_alert_fires_on_a_sick_site_and_none_on_a_well_one(tmp_path):
    promtool("check", "rules", RULES)
    well_and_sick = {
        "up{": ("1x300", "0x300"),
        'pipit_site_verdict{verdict="failing",': ("0x300", "1x300"),
        'pipit_site_verdict{verdict="degraded",': ("0x300", "1x300"),
        "pipit_site_lost_offsets{": ("0x300", "3x300"),
        "pipit_node_disk_used_bytes{": ("1000+1x300", "1000+1000x300"),
        "pipit_node_disk_limit_bytes{": ("1000000x300",) * 2,
        "pipit_node_flash_written_bytes_total{": ("0+100000x300", "0+100000000x300"),
        'pipit_group_lag_offsets{group="export",': ("5x300", "20000x300"),
        "pipit_uplink_oldest_unsent_seconds{": ("10x300", "90000x300"),
    }
    series = [
        {"series": f'{start}job="pipit-{job}",instance="gw1"}}', "values": values}
        for start, both in well_and_sick.items()
        for job, values in zip(("well", "sick"), both, strict=True)
    ]
    firing = [{"labels": '{job="pipit-sick"}', "value": RULES.read_text().count("- alert:")}]
    check = {"expr": 'count by (job) (ALERTS{alertstate="firing"})', "eval_time": "4h", "exp_samples": firing}
    test = {"rule_files": [str(RULES)], "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]}
    (tmp_path / "test.yml").write_text(json.dumps(test))
    promtool("test", "rules", tmp_path / "test.yml")

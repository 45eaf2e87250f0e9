"""Where two answers differ."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from system.differential.side import CLOSED

ABSENT = "<absent>"
# The protocol fixes no order, so the items of a list are paired by these.
_KEYS = (
    *("name", "topic", "topic_name", "resource_type", "resource_name", "topic_id", "index", "partition", "partition_index"),
    *("partition_id", "group_id", "member_id", "key", "api_key", "node_id", "broker_id", "replica_id"),
    *("transactional_id", "producer_id", "offset", "first_offset"),
    *("pattern_type", "principal", "host", "operation", "permission_type", "user", "mechanism", "entity_type", "entity_name"),
)


def _keyed(items: list[dict[str, Any]]) -> dict[str, Any]:
    seen: Counter[str] = Counter()
    keyed = {}
    for item in items:
        has_name = item.get("name") or item.get("topic")
        key = " ".join(str(item[name]) for name in _KEYS if name in item and not (name == "topic_id" and has_name))
        key += " ".join(sorted(_keyed(item.get("entity", []))))
        keyed[f"[{key}{'+' * seen[key]}]"] = item
        seen[key] += 1
    return keyed


def differences(kafka: Any, pipit: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each is a path with Kafka's value and pipit's. The words of an error are each broker's own."""
    if isinstance(kafka, list) and isinstance(pipit, list) and any(isinstance(item, dict) for item in kafka + pipit):
        kafka, pipit = _keyed(kafka), _keyed(pipit)
    if isinstance(kafka, dict) and isinstance(pipit, dict) and CLOSED not in (kafka, pipit):
        for name in kafka | pipit:
            is_wording = name == "batch_index_error_message" or (name == "error_message" and kafka.get("error_code"))
            if not is_wording:
                step = name if name.startswith("[") else f".{name}"
                yield from differences(kafka.get(name, ABSENT), pipit.get(name, ABSENT), path + step)
    elif kafka != pipit:
        yield path, kafka, pipit

"""Where pipit means to answer otherwise than Kafka."""

import re

# Words of the row in docs/kafka.md that explains it, and the lines of a comparison that it excuses.
DELIBERATE: dict[str, list[str]] = {
    "It serves the APIs above": [r"^ApiVersions v\d \(plain\) \.(api_keys|supported_features|finalized_features)"],
    "software name": [r"^ApiVersions v\d \(bad name\) "],
    "`error_message`": [r"\.error_message: ('NONE'|'') != None$"],
    "names twice": [
        r"^(OffsetFetch|DescribeGroups|DeleteGroups|DescribeTransactions) v\d+ \((twice|deleted)\) .*\+\]: .* != '<absent>'$",
        r"^(CreateTopics|DeleteTopics|CreatePartitions) v\d \(twice\) .*\+\]: '<absent>' != .*'error_code': 42",
        r"^ListOffsets v\d+ \(twice\) ",
    ],
    "those far ahead are refused": [r"^Produce v\d+ \(far ahead\) ", r"\[message.timestamp.after.max.ms\]\.value: '3600000' != "],
    "`log_start_offset`": [
        r"^Produce v\d+ \((base offset|no key|gap|too old|too new)\) .*\.log_start_offset: 0 != -1$",
        r"^Produce v\d+ \(transaction, (gap|outside it|not from 0)\) .*\.log_start_offset: 0 != -1$",
    ],
    "`log_append_time_ms`": [r"^Produce v\d+ \((transaction, )?retry\) .*\.log_append_time_ms: \d+ != -1$"],
    "Segments are 1 GiB": [r"\[segment.bytes\]\.value: '1073741824' != '16777216'$"],
    "`when.full`": [r"\.configs\[when.full\]: '<absent>' != "],
    "`remote.copy.lag.*`": [
        r"\.configs\[(errors.deadletterqueue.group.enable|max.decompressed.message.bytes|remote.copy.lag.\w+)\]: .* != '<absent>'$"
    ],
    "a setting of the whole cluster": [
        r"\[min.insync.replicas\]\.config_source: 3 != 5$",
        r"\(all brokers\) .*\[min.insync.replicas\]: .* != '<absent>'$",
    ],
    "documentation and synonyms": [
        r"\(documentation\) .*\.documentation: .* != None$",
        r"\(synonyms\) .*\.synonyms\[(log\.)?retention.bytes\]: ",
    ],
    "A topic that a Metadata request makes": [r"^Metadata v\d+ \(to be made\) \.topics"],
    "DescribeQuorum describes": [
        r"^DescribeQuorum v\d \(plain\) .*\.(leader_epoch|high_watermark|log_end_offset|last_\w+_timestamp): \d+ != \d+$",
        r"^DescribeQuorum v\d \(plain\) .*\.listeners\[(CONTROLLER|PEER)\]: ",
    ],
    "DescribeLogDirs gives": [r"^DescribeLogDirs .*\.(log_dir: '/.*' != '/.*'|(total|usable)_bytes: \d+ != -1)$"],
}


def is_deliberate(line: str) -> bool:
    return any(re.search(pattern, line) for patterns in DELIBERATE.values() for pattern in patterns)

"""Where pipit means to answer otherwise than Kafka."""

import re

# Words of the row in docs/kafka.md that explains it, and the lines of a comparison that it excuses.
DELIBERATE: dict[str, list[str]] = {
    "It serves the APIs above": [r"^ApiVersions v\d \(plain.*\) \.(api_keys|supported_features|finalized_features)"],
    "software name": [r"^ApiVersions v\d \(bad name\) "],
    "`error_message`": [r"\.error_message: ('NONE'|'') != None$"],
    "names twice": [
        r"^(OffsetFetch|DescribeGroups|DeleteGroups|DescribeTransactions) v\d+ \((twice|deleted)\) .*\+\]: .* != '<absent>'$",
        r"^(CreateTopics|DeleteTopics|CreatePartitions) v\d \(twice\) .*\+\]: '<absent>' != .*'error_code': 42",
        r"^ListOffsets v\d+ \(twice\) ",
        r"^AlterClientQuotas v\d \((kind|entity) twice\) ",
        r"^AlterUserScramCredentials v0 \(absent, set and deleted\) .*\.error_code: 91 != 92$",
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
        r"^DescribeQuorum v\d \(plain.*\) .*\.(leader_epoch|high_watermark|log_end_offset|last_\w+_timestamp): \d+ != \d+$",
        r"^DescribeQuorum v\d \(plain.*\) .*\.listeners\[(CONTROLLER|PEER) 127.0.0.1\]: ",
    ],
    "DescribeLogDirs gives": [r"^DescribeLogDirs .*\.(log_dir: '/.*' != '/.*'|(total|usable)_bytes: \d+ != \d+)$"],
    "unknown kind in an ACL": [
        r"^CreateAcls v\d \((matching pattern|\w+ 1)\) .*\.error_code: -1 != 42$",
        r"^(Create|Describe|Delete)Acls v\d \(\w+ 0\) : \{'connection': 'closed'\} != .*'error_code': 42",
        r"^DescribeAcls v\d \(\w+ 99\) \.(error_code: 0 != 42$|error_message: )",
    ],
    "overlap": [r"^DeleteAcls v\d \(overlapping\) \.filter_results\[\++\]\.matching_acls\[.* != '<absent>'$"],
    "both SCRAM mechanisms": [r"^AlterUserScramCredentials v0 \(both (set|deleted)\) .*\.error_code: 9[12] != 0$"],
    "amid a login": [r"^SaslAuthenticate v\d \((only a handshake|half a login)\) \.step \d: \{'error_code': 34\} != '<absent>'$"],
    "repeats its nonce": [r"^SaslAuthenticate v\d \(nonce doubled\) "],
    "SASL is offered on every listener": [r"^SaslHandshake v\d \(on the open listener\) \.(error_code: 34 != 33|mechanisms: \[\] != .*)$"],
    "without a word": [r"^SaslAuthenticate v\d \((short proof|another mechanism)\) \.step \d: '<absent>' != "],
}


def is_deliberate(line: str) -> bool:
    return any(re.search(pattern, line) for patterns in DELIBERATE.values() for pattern in patterns)

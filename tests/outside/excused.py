"""The tests that need not pass on pipit. Each pattern is searched for in a test's name."""

# By the words under "Not there yet" in docs/kafka.md. These are not run, on either broker.
ABSENT = {
    "share groups": r"_share_consumer_|/0142_\w+/share_|^TestShareGroup|^TestConsumeRegexShare",
    "settings for single groups": r"/DescribeConfigs_groups$",
    "Changing a broker's settings": r"/0081_admin/(Incremental)?AlterConfigs$",
    "OAUTHBEARER": r"/0126_|/oauthbearer$",
    "allow.everyone.if.no.acl.found": r"_with_authorized_ops$",
}

# The pattern, the numbers of nodes at which Apache Kafka does not pass either, and why.
KAFKA_TOO: list[tuple[str, tuple[int, ...], str]] = [
    (r"/(0098|0101|0107|0111)_|/0103_transactions/(?!misuse_txn|fenced_txn)|/0142_\w+/consumer$", (1,), "it asks for three replicas"),
    (r"^TestIssueProduceBrokerTooOld", (1, 3), "it skips a broker that advertises Produce 2"),
    (r"/0055_", (1, 3), "it measures latency, and skips itself on a shared machine"),
    (r"/0092_", (1, 3), "it writes message format 1, and skips Kafka 4"),
    (r"/0101_", (3,), "it skips brokers without racks"),
    (r"/o_java_interop$", (1, 3), "it takes librdkafka's default mechanism for a sign of SASL, and skips itself"),
    (r"^consumer/0045_subscribe_update_topic_remove", (1, 3), "it expects all partitions to be dealt anew, as in the classic protocol"),
    (r"^consumer/(0084_|0132_|.*/DescribeConsumerGroups$|.*/g_incremental_assign_call_eager$)", (1, 3), "it is for the classic protocol"),
]

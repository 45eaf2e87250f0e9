import java.math.BigDecimal;
import java.time.Duration;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.regex.Pattern;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.TimestampExtractor;

/** Sums up each sensor's readings by the week, exactly once, with Kafka Streams. See ../README.md. */
public final class Aggregate {
    // The input is replayed far faster than it was measured, so one partition may run years ahead of another.
    private static final TimeWindows WEEKS = TimeWindows.ofSizeAndGrace(Duration.ofDays(7), Duration.ofDays(36_500));

    private Aggregate() {}

    private record Reading(String sensor, long time, BigDecimal value) {
        private static final Pattern FORM = Pattern.compile("([^,]+),([-\\d]{10}) ([:\\d]{8}),(-?\\d+(?:\\.\\d+)?)\\s*");

        static Optional<Reading> parse(String text) {
            var fields = FORM.matcher(text);
            if (!fields.matches()) {
                return Optional.empty();
            }
            var time = LocalDateTime.parse(fields.group(2) + "T" + fields.group(3)).toInstant(ZoneOffset.UTC);
            return Optional.of(new Reading(fields.group(1), time.toEpochMilli(), new BigDecimal(fields.group(4))));
        }
    }

    private record Summary(long count, BigDecimal sum, BigDecimal min, BigDecimal max) {
        static Summary of(BigDecimal value) {
            return new Summary(1, value, value, value);
        }

        static Summary parse(String text) {
            String[] fields = text.split(",");
            return new Summary(Long.parseLong(fields[0]), new BigDecimal(fields[1]), new BigDecimal(fields[2]), new BigDecimal(fields[3]));
        }

        Summary plus(Summary other) {
            return new Summary(count + other.count, sum.add(other.sum), min.min(other.min), max.max(other.max));
        }

        String text() {
            return count + "," + sum + "," + min + "," + max;
        }
    }

    public static void main(String[] args) {
        var streams = new KafkaStreams(topology(args[1], args[2]), config(args[0], args[3]));
        streams.setStateListener((now, before) -> {
            System.out.println("Aggregate is " + now);
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Topology topology(String input, String output) {
        TimestampExtractor ownTime = (record, partitionTime) ->
                Reading.parse((String) record.value()).map(Reading::time).orElse(record.timestamp());
        var builder = new StreamsBuilder();
        builder.stream(input, Consumed.<String, String>with(ownTime))
                .flatMapValues(text -> Reading.parse(text).stream().toList())
                .map((gateway, reading) -> KeyValue.pair(reading.sensor(), Summary.of(reading.value()).text()))
                .groupByKey(Grouped.as("by-sensor"))
                .windowedBy(WEEKS)
                .reduce((left, right) -> Summary.parse(left).plus(Summary.parse(right)).text(), Materialized.as("weeks"))
                .toStream((week, summary) -> week.key() + "," + week.window().startTime().getEpochSecond())
                .to(output);
        return builder.build();
    }

    private static Properties config(String bootstrap, String stateFolder) {
        var config = new Properties();
        config.putAll(Map.of(
                "bootstrap.servers", bootstrap,
                "application.id", "aggregate",
                "state.dir", stateFolder,
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Without a cache each reading gives one result, so a repeated result shows even if the totals are right.
                "statestore.cache.max.bytes", 0,
                // The default is 30 s, which a short run might never reach.
                "repartition.purge.interval.ms", 1000,
                "session.timeout.ms", 6000,
                "heartbeat.interval.ms", 500));
        return config;
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces and consumes with Apache Kafka's Java client. See ../README.md. */
public final class Client {
    private Client() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2], args[3], args[4]);
            case "consume" -> consume(args[1], args[2], args[3], Integer.parseInt(args[4]));
            case "visit" -> Visit.makeEach(args[1]);
            case "stay" -> Visit.readAll().get(0).stay(args[1]);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static void produce(String bootstrap, String topic, String codec, String acks)
            throws ExecutionException, InterruptedException {
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", bootstrap, "compression.type", codec, "acks", acks));
        config.values().removeIf("default"::equals);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> deliveries = new ArrayList<>();
            new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> {
                String[] fields = line.split("\t", 2);
                deliveries.add(producer.send(new ProducerRecord<>(topic, fields[0], fields[1])));
            });
            for (var delivery : deliveries) {
                delivery.get();
            }
        }
    }

    private static void consume(String bootstrap, String topic, String group, int count) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "group.id", group, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int seen = 0; seen < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.key() + "\t" + record.value());
                    seen++;
                }
            }
        }
    }
}

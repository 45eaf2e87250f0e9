import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** One way to connect, with TLS or SASL. See ../README.md. */
record Visit(String name, Map<String, Object> config) {
    static List<Visit> readAll() throws IOException {
        List<Visit> visits = new ArrayList<>();
        for (String line : new String(System.in.readAllBytes(), UTF_8).split("\n")) {
            String[] fields = line.split("\t", -1);
            visits.add(new Visit(fields[0], config(fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], fields[7])));
        }
        return visits;
    }

    private static Map<String, Object> config(
            String bootstrap, String ca, String certificate, String key, String mechanism, String user, String password)
            throws IOException {
        String protocol = (mechanism.isEmpty() ? "" : "SASL_") + (ca.isEmpty() ? "PLAINTEXT" : "SSL");
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", bootstrap, "security.protocol", protocol));
        if (!ca.isEmpty()) {
            config.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", ca));
            config.put("ssl.endpoint.identification.algorithm", "https");
        }
        if (!certificate.isEmpty()) {
            config.put("ssl.keystore.type", "PEM");
            config.put("ssl.keystore.certificate.chain", Files.readString(Path.of(certificate)));
            config.put("ssl.keystore.key", Files.readString(Path.of(key)));
        }
        if (!mechanism.isEmpty()) {
            String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            String login = "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";";
            config.putAll(Map.of("sasl.mechanism", mechanism, "sasl.jaas.config", login.formatted(module, user, password)));
        }
        return config;
    }

    static void makeEach(String topic) throws IOException, InterruptedException {
        for (Visit visit : readAll()) {
            String outcome = "ok";
            try {
                visit.write(topic);
                visit.read(topic);
            } catch (ExecutionException | KafkaException error) {
                outcome = error + ": " + error.getCause();
            }
            System.out.println(visit.name + "\t" + outcome);
        }
    }

    private KafkaProducer<String, String> producer() {
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    private void write(String topic) throws ExecutionException, InterruptedException {
        try (var producer = producer()) {
            producer.send(new ProducerRecord<>(topic, name)).get();
        }
    }

    private void read(String topic) {
        Map<String, Object> reading = new HashMap<>(config);
        reading.putAll(Map.of("auto.offset.reset", "earliest", "fetch.max.wait.ms", 50));
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    if (record.value().equals(name)) {
                        return;
                    }
                }
            }
        }
    }

    void stay(String topic) throws ExecutionException, InterruptedException {
        try (var producer = producer()) {
            int written = 0;
            // Two more records show that writing goes on after it.
            for (int since = 0; since < 3; written++) {
                producer.send(new ProducerRecord<>(topic, name, String.valueOf(written))).get();
                Thread.sleep(100);
                since += total(producer, "successful-reauthentication-total") > 0 ? 1 : 0;
            }
            if (total(producer, "failed-reauthentication-total") > 0) {
                throw new IllegalStateException("a login was refused");
            }
            System.out.println(written);
        }
    }

    private static double total(KafkaProducer<?, ?> producer, String metric) {
        var named = producer.metrics().values().stream().filter(each -> each.metricName().name().equals(metric));
        return (double) named.findAny().orElseThrow().metricValue();
    }
}

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.confluent.connect.avro.AvroConverter;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.storage.Converter;

/**
 * Prints each committed record as a sink connector would get it from Confluent's converter: one
 * line of JSON, with Connect's schemas.
 *
 * <p>Usage: {@code ReadTopics BROKERS REGISTRY TOPIC...}
 */
final class ReadTopics {
    private static final ObjectMapper MAPPER = new ObjectMapper();
    private static final JsonConverter JSON = new JsonConverter();

    public static void main(String[] arguments) throws IOException {
        var out = new PrintStream(System.out, false, StandardCharsets.UTF_8);
        Converter keys = new AvroConverter();
        Converter values = new AvroConverter();
        keys.configure(Map.of("schema.registry.url", arguments[1]), true);
        values.configure(Map.of("schema.registry.url", arguments[1]), false);
        JSON.configure(Map.of("replace.null.with.default", "false"), false);

        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "isolation.level", "read_committed",
                "fetch.max.wait.ms", "20");
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            var partitions = Arrays.stream(arguments)
                    .skip(2)
                    .flatMap(topic -> consumer.partitionsFor(topic).stream())
                    .map(found -> new TopicPartition(found.topic(), found.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(part -> consumer.position(part) < ends.get(part))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var line = MAPPER.createObjectNode()
                            .put("topic", record.topic())
                            .put("partition", record.partition())
                            .put("offset", record.offset());
                    line.set("key", convert(keys, record.topic(), record.key()));
                    line.set("value", convert(values, record.topic(), record.value()));
                    var headers = line.putObject("headers");
                    for (var header : record.headers()) {
                        headers.put(header.key(), new String(header.value(), StandardCharsets.UTF_8));
                    }
                    out.println(line);
                }
            }
        }
        out.flush();
    }

    private static JsonNode convert(Converter avro, String topic, byte[] framed) throws IOException {
        var data = avro.toConnectData(topic, framed);
        byte[] json = JSON.fromConnectData(topic, data.schema(), data.value());
        return json == null ? MAPPER.nullNode() : MAPPER.readTree(json);
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

/** Runs the broker of server.properties, and Java's clients on the orders that come on standard input. */
public final class KafkaPeer {
    private static final Schema EVENT = SchemaBuilder.record("AvroFlumeEvent").fields()
        .name("headers").type().map().values().stringType().noDefault().requiredBytes("body").endRecord();

    private final Map<String, Object> settings;
    private final Admin admin;
    private final PrintWriter out = new PrintWriter(System.out, false, UTF_8);

    private KafkaPeer(String server) {
        settings = Map.of("bootstrap.servers", server, "fetch.max.wait.ms", 10, "max.in.flight.requests.per.connection", 1);
        admin = Admin.create(settings);
    }

    public static void main(String[] arguments) {
        try {
            startBroker();
            new KafkaPeer(arguments[0]).serve();
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void startBroker() throws Exception {
        if (!Files.exists(Path.of("logs"))) {
            String id = "aW50ZXJvcC1sb2djaHV0ZQ";
            String user = "SCRAM-SHA-512=[name=sam,password=secret]";
            StorageTool.execute(new String[] {"format", "-c", "server.properties", "-t", id, "-S", user}, System.err);
        }
        new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps("server.properties")), Time.SYSTEM).startup();
    }

    private void serve() throws Exception {
        var orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String order = "start -"; order != null; order = orders.readLine()) {
            obey(order.split(" "));
            out.println("done");
            out.flush();
        }
    }

    /** The second word is a topic, which is read by the group of the same name. */
    private void obey(String[] words) throws Exception {
        String topic = words[1];
        switch (words[0]) {
            case "start" -> { }
            case "pid" -> out.println(ProcessHandle.current().pid());
            case "create" -> create(topic, words);
            case "delete" -> {
                admin.deleteTopics(List.of(topic)).all().get();
                while (admin.listTopics().names().get().contains(topic)) {
                    Thread.sleep(20);
                }
            }
            case "trim" -> {
                var before = RecordsToDelete.beforeOffset(Long.parseLong(words[2]));
                admin.deleteRecords(Map.of(new TopicPartition(topic, 0), before)).all().get();
            }
            case "forget" -> admin.deleteConsumerGroups(List.of(topic)).all().get();
            case "allow" -> allowOnly(new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL), words);
            case "allow-groups" -> allowOnly(new ResourcePattern(ResourceType.GROUP, topic, PatternType.PREFIXED), words);
            case "allow-ids" -> allowOnly(new ResourcePattern(ResourceType.TRANSACTIONAL_ID, topic, PatternType.PREFIXED), words);
            case "replicas" -> {
                var described = patiently(() -> admin.describeTopics(List.of(topic)).allTopicNames().get());
                for (var partition : described.get(topic).partitions()) {
                    out.println((partition.leader() == null ? 0 : partition.leader().id()) + " " + partition.isr().size());
                }
            }
            case "transact" -> transact(topic, Integer.parseInt(words[2]), Integer.parseInt(words[3]), words[4]);
            case "zeros" -> produceZeros(topic, Integer.parseInt(words[2]));
            case "binary" -> produceBinary(topic, Integer.parseInt(words[2]), Integer.parseInt(words[3]));
            case "produce" -> produce(topic, Integer.parseInt(words[2]), Integer.parseInt(words[3]), words[4]);
            case "read" -> read(topic, words[2]);
            case "count" -> {
                try (var consumer = consumer()) {
                    var ends = consumer.endOffsets(partitions(consumer, topic)).values();
                    out.println(ends.stream().mapToLong(end -> end).sum());
                }
            }
            case "committed" -> {
                var offsets = patiently(() -> admin.listConsumerGroupOffsets(topic).partitionsToOffsetAndMetadata().get());
                out.println(offsets.values().stream().mapToLong(OffsetAndMetadata::offset).sum());
            }
            case "members" -> {
                var groups = patiently(() -> admin.describeConsumerGroups(List.of(topic)).all().get());
                out.println(groups.get(topic).members().size());
            }
            case "note" -> admin.listConsumerGroupOffsets(topic).partitionsToOffsetAndMetadata().get()
                .values().forEach(offset -> out.println(offset.metadata()));
            case "reset" -> {
                String note = String.join(" ", List.of(words).subList(3, words.length));
                var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(Long.parseLong(words[2]), note));
                patiently(() -> admin.alterConsumerGroupOffsets(topic, offsets).all().get());
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    private static <T> T patiently(Callable<T> call) throws Exception {
        for (int attempt = 0; ; attempt++) {
            try {
                return call.call();
            } catch (ExecutionException failure) {
                if (attempt == 1000 || !(failure.getCause() instanceof RetriableException)) {
                    throw failure;
                }
                Thread.sleep(50);
            }
        }
    }

    private void create(String topic, String[] words) throws Exception {
        Map<String, String> config = new HashMap<>();
        for (int at = 3; at < words.length; at += 2) {
            config.put(words[at], words[at + 1]);
        }
        var wanted = new NewTopic(topic, Optional.of(Integer.parseInt(words[2])), Optional.empty());
        admin.createTopics(List.of(wanted.configs(config))).all().get();
        patiently(() -> admin.describeTopics(List.of(topic)).allTopicNames().get());
        // Java's producer gets stuck if a partition comes to life between two of its requests.
        try (var consumer = consumer()) {
            consumer.endOffsets(partitions(consumer, topic));
        }
    }

    /** A resource that has any rule allows nothing else. */
    private void allowOnly(ResourcePattern resource, String[] words) throws Exception {
        List<AclBinding> rules = new ArrayList<>();
        for (int at = 2; at < words.length; at++) {
            var operation = AclOperation.fromString(words[at]);
            rules.add(new AclBinding(resource, new AccessControlEntry("User:*", "*", operation, AclPermissionType.ALLOW)));
        }
        admin.createAcls(rules).all().get();
        while (!admin.describeAcls(AclBindingFilter.ANY).values().get().containsAll(rules)) {
            Thread.sleep(20);
        }
    }

    private void transact(String topic, int from, int to, String ending) {
        Map<String, Object> transactional = new HashMap<>(settings);
        transactional.put("transactional.id", topic);
        try (var producer = new KafkaProducer<>(transactional, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            for (int n = from; n < to; n++) {
                producer.send(new ProducerRecord<>(topic, Integer.toString(n)));
            }
            producer.flush();
            if (ending.equals("commit")) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }

    /** One value, packed small enough for the broker. */
    private void produceZeros(String topic, int bytes) throws Exception {
        Map<String, Object> roomy = new HashMap<>(settings);
        roomy.putAll(Map.of("compression.type", "gzip", "max.request.size", 2 * bytes, "buffer.memory", 2 * bytes));
        try (var producer = new KafkaProducer<>(roomy, new StringSerializer(), new ByteArraySerializer())) {
            producer.send(new ProducerRecord<>(topic, new byte[bytes])).get();
        }
    }

    /** Keys and headers that are not UTF-8. Of each three values one is missing, and one is empty. */
    private void produceBinary(String topic, int count, int keyBytes) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int n = 0; n < count; n++) {
                byte[] key = new byte[keyBytes];
                Arrays.fill(key, (byte) (-1 - n));
                byte[] value = n % 3 == 2 ? null : (n % 3 == 1 ? "" : Integer.toString(n)).getBytes(UTF_8);
                var record = new ProducerRecord<>(topic, key, value);
                record.headers().add("trace", new byte[] {(byte) 0xc0, (byte) n, 0});
                producer.send(record).get();
            }
        }
    }

    /** Record n has the body n, the key k(n), the time 1000 + n and the header trace = t(n). */
    private void produce(String topic, int from, int to, String format) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
            List<Future<?>> sent = new ArrayList<>();
            for (int n = from; n < to; n++) {
                byte[] body = Integer.toString(n).getBytes(UTF_8);
                var record = new ProducerRecord<>(topic, null, 1000L + n, "k" + n, format.equals("avro") ? wrap(body) : body);
                record.headers().add("trace", ("t" + n).getBytes(UTF_8));
                sent.add(producer.send(record));
            }
            for (Future<?> each : sent) {
                each.get();
            }
        }
    }

    private static byte[] wrap(byte[] body) throws Exception {
        GenericRecord event = new GenericData.Record(EVENT);
        event.put("headers", Map.of("inner", "\u00e9", "timestamp", "5"));
        event.put("body", ByteBuffer.wrap(body));
        var bytes = new ByteArrayOutputStream();
        new GenericDatumWriter<GenericRecord>(EVENT).write(event, EncoderFactory.get().directBinaryEncoder(bytes, null));
        return bytes.toByteArray();
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static List<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, String topic) {
        return consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
    }

    /** It ends at the first transaction that is open. */
    private void read(String topic, String format) throws Exception {
        Map<String, Object> isolated = new HashMap<>(settings);
        isolated.put("isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(isolated, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = partitions(consumer, topic);
            var ends = consumer.endOffsets(partitions);
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(50))) {
                    out.println(describe(record, format));
                }
            }
        }
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? "null" : HexFormat.of().formatHex(bytes);
    }

    private static String describe(ConsumerRecord<byte[], byte[]> record, String format) throws Exception {
        if (format.equals("bytes")) {
            byte[] trace = record.headers().lastHeader("trace").value();
            return record.partition() + " " + hex(record.key()) + " " + hex(trace) + " " + hex(record.value());
        }
        String body = new String(record.value(), UTF_8);
        Map<String, String> headers = new TreeMap<>();
        record.headers().forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
        return switch (format) {
            case "whole" -> record.partition() + " " + hex(record.key()) + " " + record.timestamp() + " " + headers + " " + body;
            case "avro" -> new GenericDatumReader<GenericRecord>(EVENT)
                .read(null, DecoderFactory.get().binaryDecoder(record.value(), null)).toString();
            default -> body;
        };
    }
}

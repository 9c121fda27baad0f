import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/** Runs one job in Kafka Streams with exactly-once processing, on one stream thread. */
public final class Main {
    private static final int COMMIT_MS = Integer.getInteger("commit.ms", 100);

    /** This size equals that of streamflow's entity cache. */
    private static final long RECORD_CACHE_BYTES = 192L << 20;

    public static void main(String[] arguments) {
        String job = arguments[0];
        String name = arguments[2];
        String inputPrefix = arguments[3];
        String outputPrefix = name + ".";
        Topology topology = job.equals("orders")
            ? Orders.buildTopology(inputPrefix, outputPrefix)
            : Ledger.buildTopology(inputPrefix, outputPrefix, job.equals("wide"));

        Properties settings = new Properties();
        settings.put("application.id", name);
        settings.put("bootstrap.servers", arguments[1]);
        settings.put("state.dir", arguments[4]);
        settings.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
        settings.put("commit.interval.ms", COMMIT_MS);
        settings.put("poll.ms", COMMIT_MS / 10);
        settings.put("statestore.cache.max.bytes", RECORD_CACHE_BYTES);
        settings.put("rocksdb.config.setter", RocksDbBudget.class);
        settings.put("buffered.records.per.partition", 20_000);
        settings.put("enable.metrics.push", false);
        settings.put("receive.buffer.bytes", -1);
        settings.put("send.buffer.bytes", -1);
        settings.put("consumer.session.timeout.ms", 10_000);
        settings.put("consumer.check.crcs", false); // This matches librdkafka's default.
        settings.put("main.consumer.max.poll.records", 2000);
        settings.put("restore.consumer.max.poll.records", 50_000);
        settings.put("restore.consumer.max.partition.fetch.bytes", 8 << 20);
        settings.put("producer.batch.size", 256 << 10);

        KafkaStreams streams = new KafkaStreams(topology, settings);
        streams.setStateListener((state, previousState) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    /**
     * Returns a builder for a changelogged RocksDB store, or an in-memory store with -Dstores.in.memory=true.
     * The record cache requires -Dstores.cached=true: few keys repeat between commits, so it reduces throughput.
     */
    static <V> StoreBuilder<KeyValueStore<Bytes, V>> createStore(String name, Serde<V> valueSerde) {
        var supplier = Boolean.getBoolean("stores.in.memory")
            ? Stores.inMemoryKeyValueStore(name)
            : Stores.persistentKeyValueStore(name);
        var builder = Stores.keyValueStoreBuilder(supplier, Serdes.Bytes(), valueSerde);
        return Boolean.getBoolean("stores.cached") ? builder.withCachingEnabled() : builder;
    }
}

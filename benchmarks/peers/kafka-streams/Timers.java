import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.function.ObjLongConsumer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;

/** The timers of one task, stored in due-time order. Each scan resumes after the previous one to skip tombstones. */
final class Timers {
    private static final String STORE = "timers";
    private static final byte[] ARMED = {1};
    private static final Bytes NO_KEY = Bytes.wrap(new byte[0]);

    private final KeyValueStore<Bytes, byte[]> store;
    private long scannedToMs;

    static StoreBuilder<KeyValueStore<Bytes, byte[]>> createStore() {
        return Main.createStore(STORE, Serdes.ByteArray());
    }

    Timers(ProcessorContext<?, ?> context, ObjLongConsumer<Bytes> callback) {
        store = context.getStateStore(STORE);
        context.schedule(Duration.ofSeconds(1), PunctuationType.STREAM_TIME, now -> fireDueTimers(now, callback));
    }

    void startTimer(Bytes key, long dueMs) {
        scannedToMs = Math.min(scannedToMs, dueMs);
        store.put(encodeRowKey(dueMs, key), ARMED);
    }

    /** Writes null instead of calling delete, because delete first reads the old value. */
    void cancelTimer(Bytes key, long dueMs) {
        store.put(encodeRowKey(dueMs, key), null);
    }

    private void fireDueTimers(long now, ObjLongConsumer<Bytes> callback) {
        try (var rows = store.range(encodeRowKey(scannedToMs, NO_KEY), encodeRowKey(now, NO_KEY))) {
            while (rows.hasNext()) {
                Bytes rowKey = rows.next().key;
                store.put(rowKey, null);
                callback.accept(Bytes.wrap(Arrays.copyOfRange(rowKey.get(), Long.BYTES, rowKey.get().length)), now);
            }
        }
        scannedToMs = now;
    }

    private static Bytes encodeRowKey(long dueMs, Bytes key) {
        return Bytes.wrap(ByteBuffer.allocate(Long.BYTES + key.get().length).putLong(dueMs).put(key.get()).array());
    }
}

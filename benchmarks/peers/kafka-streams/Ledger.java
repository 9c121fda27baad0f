import java.time.Duration;
import org.apache.kafka.common.serialization.BytesDeserializer;
import org.apache.kafka.common.serialization.BytesSerializer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** The `ledger` and `wide` jobs. An account row holds a count and a total. `wide` also starts a timer per account. */
public final class Ledger implements Processor<Bytes, Ledger.Entry, Bytes, Object> {
    public record Entry(long entry, long amount, String currency) {}

    public record Posted(long entry, long count, long total) {}

    public record Declined(long entry, long amount) {}

    private static final long REVIEW_MS = Duration.ofDays(30).toMillis();
    private static final Pair EMPTY_ACCOUNT = new Pair(0, 0);

    private final boolean hasReviewTimers;
    private ProcessorContext<Bytes, Object> context;
    private KeyValueStore<Bytes, Pair> accounts;
    private Timers timers;

    private Ledger(boolean hasReviewTimers) {
        this.hasReviewTimers = hasReviewTimers;
    }

    static Topology buildTopology(String inputPrefix, String outputPrefix, boolean hasReviewTimers) {
        var keys = new BytesSerializer();
        Topology topology = new Topology()
            .addSource("entries", new BytesDeserializer(),
                Json.createDeserializer(Entry.class), inputPrefix + "ledger.entry")
            .addProcessor("ledger", () -> new Ledger(hasReviewTimers), "entries")
            .addStateStore(Main.createStore("accounts", Pair.SERDE), "ledger")
            .addSink("posted", outputPrefix + "ledger.posted", keys, Json.createSerializer(Posted.class), "ledger")
            .addSink("declined", outputPrefix + "ledger.declined", keys,
                Json.createSerializer(Declined.class), "ledger");
        return hasReviewTimers ? topology.addStateStore(Timers.createStore(), "ledger") : topology;
    }

    @Override
    public void init(ProcessorContext<Bytes, Object> context) {
        this.context = context;
        accounts = context.getStateStore("accounts");
        if (hasReviewTimers) {
            timers = new Timers(context, (key, now) -> accounts.put(key, null));
        }
    }

    @Override
    public void process(Record<Bytes, Entry> record) {
        Entry entry = record.value();
        Pair stored = accounts.get(record.key());
        Pair account = stored == null ? EMPTY_ACCOUNT : stored;
        long count = account.first() + 1;
        long total = account.second() + entry.amount();
        if (!entry.currency().equals("EUR") || entry.amount() > 49_500 || total < -15_000) {
            context.forward(record.withValue(new Declined(entry.entry(), entry.amount())), "declined");
            return;
        }
        if (hasReviewTimers && stored == null) {
            timers.startTimer(record.key(), record.timestamp() + REVIEW_MS);
        }
        accounts.put(record.key(), new Pair(count, total));
        context.forward(record.withValue(new Posted(entry.entry(), count, total)), "posted");
    }
}

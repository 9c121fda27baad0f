import org.apache.kafka.common.serialization.BytesDeserializer;
import org.apache.kafka.common.serialization.BytesSerializer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** The `orders` job. An order row holds a total and a deadline, and is deleted on completion or expiry. */
public final class Orders implements Processor<Bytes, Object, Bytes, Object> {
    public record Placed(long total) {}

    public record Paid(long amount) {}

    public record Shipped(String carrier) {}

    public record Confirmed(long total) {}

    public record Completed(long total, String carrier) {}

    public record Expired() {}

    private static final long DEADLINE_MS = 60_000;
    private static final long PAID = -1;

    private ProcessorContext<Bytes, Object> context;
    private KeyValueStore<Bytes, Pair> orders;
    private Timers timers;

    static Topology buildTopology(String inputPrefix, String outputPrefix) {
        var keys = new BytesSerializer();
        return new Topology()
            .addSource("placed", new BytesDeserializer(),
                Json.createDeserializer(Placed.class), inputPrefix + "order.placed")
            .addSource("paid", new BytesDeserializer(), Json.createDeserializer(Paid.class), inputPrefix + "order.paid")
            .addSource("shipped", new BytesDeserializer(),
                Json.createDeserializer(Shipped.class), inputPrefix + "order.shipped")
            .addProcessor("orders", Orders::new, "placed", "paid", "shipped")
            .addStateStore(Main.createStore("orders", Pair.SERDE), "orders")
            .addStateStore(Timers.createStore(), "orders")
            .addSink("confirmed", outputPrefix + "order.confirmed", keys,
                Json.createSerializer(Confirmed.class), "orders")
            .addSink("completed", outputPrefix + "order.completed", keys,
                Json.createSerializer(Completed.class), "orders")
            .addSink("expired", outputPrefix + "order.expired", keys, Json.createSerializer(Expired.class), "orders");
    }

    @Override
    public void init(ProcessorContext<Bytes, Object> context) {
        this.context = context;
        orders = context.getStateStore("orders");
        timers = new Timers(context, (key, now) -> {
            orders.put(key, null);
            context.forward(new Record<>(key, new Expired(), now), "expired");
        });
    }

    @Override
    public void process(Record<Bytes, Object> record) {
        Bytes key = record.key();
        Pair order = orders.get(key);
        if (order == null) {
            if (record.value() instanceof Placed placed) {
                long dueMs = record.timestamp() + DEADLINE_MS;
                orders.put(key, new Pair(placed.total(), dueMs));
                timers.startTimer(key, dueMs);
            }
        } else if (record.value() instanceof Paid paid && order.second() != PAID && paid.amount() >= order.first()) {
            timers.cancelTimer(key, order.second());
            orders.put(key, new Pair(order.first(), PAID));
            context.forward(record.withValue(new Confirmed(order.first())), "confirmed");
        } else if (record.value() instanceof Shipped shipped && order.second() == PAID) {
            orders.put(key, null);
            context.forward(record.withValue(new Completed(order.first(), shipped.carrier())), "completed");
        }
    }
}

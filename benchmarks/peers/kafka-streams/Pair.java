import java.nio.ByteBuffer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** A state row of two longs, serialized in 16 bytes. */
record Pair(long first, long second) {
    static final Serde<Pair> SERDE = Serdes.serdeFrom(
        (topic, pair) -> pair == null ? null : ByteBuffer.allocate(16).putLong(pair.first).putLong(pair.second).array(),
        (topic, bytes) -> bytes == null ? null : readPair(ByteBuffer.wrap(bytes)));

    private static Pair readPair(ByteBuffer bytes) {
        return new Pair(bytes.getLong(), bytes.getLong());
    }
}

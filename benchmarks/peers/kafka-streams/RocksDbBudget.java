import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Cache;
import org.rocksdb.DataBlockIndexType;
import org.rocksdb.Filter;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.WriteBufferManager;

/** Enables bloom filters, and limits all stores to the memory that streamflow's cache and RocksDB use together. */
public final class RocksDbBudget implements RocksDBConfigSetter {
    private static final long BYTES = 320L << 20;
    private static final Cache CACHE = new LRUCache(BYTES, 2, false, 0.5);
    private static final WriteBufferManager MEMTABLES = new WriteBufferManager(BYTES / 3, CACHE);
    private static final Filter BLOOM = new BloomFilter(10);

    @Override
    public void setConfig(String store, Options options, Map<String, Object> settings) {
        BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
        table.setBlockCache(CACHE);
        table.setFilterPolicy(BLOOM);
        table.setCacheIndexAndFilterBlocks(true);
        table.setCacheIndexAndFilterBlocksWithHighPriority(true);
        table.setPinL0FilterAndIndexBlocksInCache(true);
        table.setDataBlockIndexType(DataBlockIndexType.kDataBlockBinaryAndHash);
        options.setTableFormatConfig(table);
        options.setWriteBufferManager(MEMTABLES);
        options.setWriteBufferSize(8L << 20);
    }

    @Override
    public void close(String store, Options options) {
        // All stores share the cache and the filter, so they stay open until the process exits.
    }
}

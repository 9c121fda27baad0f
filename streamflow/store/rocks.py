"""The RocksDB state store."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import rocksdict

from streamflow.errors import StreamflowError

BLOCK_BYTES = 4096  # RocksDB's default


class RocksStoreFactory:
    """Opens the stores of one process. All ``store_count`` stores share the memory budget ``budget_mb``."""

    def __init__(self, budget_mb: int, store_count: int = 1) -> None:
        half_budget_bytes = budget_mb << 19
        self._cache = rocksdict.Cache.new_hyper_clock_cache(half_budget_bytes, BLOCK_BYTES)
        self._write_buffer_bytes = min(max(half_budget_bytes // (2 * store_count), 64 << 10), 64 << 20)

    def open_store(
        self, directory: Path, *, write_ahead: bool = False, read_only: bool = False
    ) -> RocksStore:
        """Open a store. Without ``write_ahead``, a crash may lose the latest writes, which recovery repeats."""
        table_options = rocksdict.BlockBasedOptions()
        table_options.set_block_cache(self._cache)
        table_options.set_bloom_filter(10, False)
        table_options.set_cache_index_and_filter_blocks(True)
        table_options.set_pin_l0_filter_and_index_blocks_in_cache(True)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table_options)
        options.set_write_buffer_size(self._write_buffer_bytes)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_level_zero_file_num_compaction_trigger(8)
        options.set_target_file_size_base(16 << 20)
        options.set_max_file_opening_threads(1)
        options.set_keep_log_file_num(2)
        access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
        try:
            directory.mkdir(parents=True, exist_ok=True)
            database = rocksdict.Rdict(str(directory), options, {"default": options}, access)
        except Exception as error:  # rocksdict raises plain Exception.
            raise StreamflowError(f"cannot open the state store in {directory}: {error}") from None
        return RocksStore(database, write_ahead)

    def delete_store(self, directory: Path) -> None:
        """Delete a store atomically, because RocksDB cannot open a directory that lacks some of its files."""
        discarded = directory.with_name(f"{directory.name}.discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        if directory.exists():
            shutil.rmtree(directory.rename(discarded))


class RocksStore:
    def __init__(self, database: rocksdict.Rdict, write_ahead: bool) -> None:
        self._database = database
        write_options: Any = rocksdict.WriteOptions()
        write_options.disable_wal = not write_ahead
        write_options.sync = write_ahead
        self._write_options = write_options
        self.get: Any = database.get
        self.get_many: Any = database.get

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        read_options = rocksdict.ReadOptions()
        read_options.set_iterate_lower_bound(start)
        read_options.set_iterate_upper_bound(stop)
        cursor = self._database.iter(read_options)
        if reverse:
            cursor.seek_for_prev(stop)
        else:
            cursor.seek(start)
        while cursor.valid():
            row_key = cursor.key()
            if start <= row_key < stop:
                yield row_key, cursor.value()
            elif row_key != stop or not reverse:
                break
            cursor.prev() if reverse else cursor.next()
        cursor.status()

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        delete = batch.delete
        for row_key, value in rows:
            if value is None:
                delete(row_key)
            else:
                put(row_key, value)
        self._database.write(batch, self._write_options)

    @property
    def disk_bytes(self) -> int:
        return self._database.property_int_value("rocksdb.total-sst-files-size") or 0

    def close(self) -> None:
        self._database.close()

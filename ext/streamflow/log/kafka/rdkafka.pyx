"""Consumes and produces records through the C API of the librdkafka that confluent-kafka has loaded.

Clients are created, configured and closed in Python. This module only transfers records, because a Python object
for each record would cost more than the engine's processing of that record.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset, strlen
from posix.dlfcn cimport RTLD_NOW, dlopen, dlsym

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.records cimport (
    EVENT,
    NO_KEY,
    NO_VALUE,
    SELF_EMITTED,
    Header,
    add_header,
    add_record,
    get_headers,
    get_key,
    get_type,
    get_value,
    read_next_header,
    view_record,
)
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, make_span, spans_equal, view_bytes
from streamflow._core.input.partition_buffer cimport PartitionBuffer
from streamflow._core.state.write_batch cimport (
    DELETED,
    IndexedWriteBatch,
    PackedRow,
    get_row_key,
    get_row_value as value_kept,
    get_value_pointer,
)

import os

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, cimpl, version

ORIGIN_HEADER = "streamflow-origin"


cdef struct Message:  # rd_kafka_message_t
    int error
    void* topic
    int32_t partition
    const char* value
    size_t value_size
    const char* key
    size_t key_size
    int64_t offset
    void* opaque


cdef struct Client:  # The leading fields of confluent-kafka's Producer and Consumer objects.
    PyObject head
    void* handle


cdef enum:
    # rd_kafka_vtype_t
    V_END = 0
    V_TOPIC = 2
    V_PARTITION = 3
    V_VALUE = 4
    V_KEY = 5
    V_HEADERS = 10
    PARTITION_END = -191
    RECORD_OVERHEAD = 14  # An upper estimate of a record's framing bytes in a Kafka batch.

ctypedef void (*Visitor)(Message*, void*) noexcept

cdef void* library = dlopen(os.fsencode(cimpl.__file__), RTLD_NOW)


cdef void* load_symbol(bytes name) except NULL:
    cdef void* address = dlsym(library, b"rd_kafka_" + name)
    if address == NULL:
        raise ImportError(f"the librdkafka of confluent-kafka {version()} does not export rd_kafka_{name.decode()}")
    return address


cdef void* (*get_partition_queue)(void*, const char*, int32_t) noexcept
cdef void (*forward_queue)(void*, void*) noexcept
cdef void (*destroy_queue)(void*) noexcept
cdef void (*enable_queue_wakeup)(void*, int, const char*, size_t) noexcept
cdef int (*consume_queue)(void*, int, Visitor, void*) noexcept nogil
cdef int64_t (*get_message_timestamp)(const Message*, int*) noexcept
cdef int (*get_message_headers)(const Message*, void**) noexcept
cdef int (*get_header)(const void*, size_t, const char**, const char**, size_t*) noexcept
cdef void* (*create_topic_handle)(void*, const char*, void*) noexcept
cdef void (*destroy_topic_handle)(void*) noexcept
cdef int (*produce_batch)(void*, int32_t, int, Message*, int) noexcept nogil
cdef int (*producev)(void*, ...) noexcept nogil
cdef void* (*create_headers)(size_t) noexcept nogil
cdef void (*destroy_headers)(void*) noexcept nogil
cdef int (*append_header)(void*, const char*, Py_ssize_t, const char*, Py_ssize_t) noexcept nogil
cdef int (*get_last_error)() noexcept nogil
cdef const char* (*get_client_name)(const void*) noexcept

(<void**>&get_partition_queue)[0] = load_symbol(b"queue_get_partition")
(<void**>&forward_queue)[0] = load_symbol(b"queue_forward")
(<void**>&destroy_queue)[0] = load_symbol(b"queue_destroy")
(<void**>&enable_queue_wakeup)[0] = load_symbol(b"queue_io_event_enable")
(<void**>&consume_queue)[0] = load_symbol(b"consume_callback_queue")
(<void**>&get_message_timestamp)[0] = load_symbol(b"message_timestamp")
(<void**>&get_message_headers)[0] = load_symbol(b"message_headers")
(<void**>&get_header)[0] = load_symbol(b"header_get_all")
(<void**>&create_topic_handle)[0] = load_symbol(b"topic_new")
(<void**>&destroy_topic_handle)[0] = load_symbol(b"topic_destroy")
(<void**>&produce_batch)[0] = load_symbol(b"produce_batch")
(<void**>&producev)[0] = load_symbol(b"producev")
(<void**>&create_headers)[0] = load_symbol(b"headers_new")
(<void**>&destroy_headers)[0] = load_symbol(b"headers_destroy")
(<void**>&append_header)[0] = load_symbol(b"header_add")
(<void**>&get_last_error)[0] = load_symbol(b"last_error")
(<void**>&get_client_name)[0] = load_symbol(b"name")

cdef Span ORIGIN = make_span(b"streamflow-origin", 17)


cdef void* get_client_handle(client, client_type) except NULL:
    if not isinstance(client, client_type) or (<Client*><PyObject*>client).handle == NULL:
        raise TypeError(f"client must be an open confluent_kafka.{client_type.__name__}, not {client!r}")
    return (<Client*><PyObject*>client).handle


cdef int verify_client_layout() except -1:
    """Raises `ImportError` unless `Client.handle` is the librdkafka handle of confluent-kafka's objects.

    Producer and Consumer share one C struct. The probe is a producer without brokers, so it opens no connection.
    """
    cdef bytes client_id = b"streamflow-layout-probe"
    cdef void* handle
    if Producer.__basicsize__ == Consumer.__basicsize__ >= sizeof(Client):
        probe = Producer({"client.id": client_id.decode(), "log_level": 0, "enable.metrics.push": False})
        handle = (<Client*><PyObject*>probe).handle
        if handle != NULL and (<bytes>get_client_name(handle)).startswith(client_id):
            return 0
    raise ImportError(
        f"confluent-kafka {version()} does not store the librdkafka handle at the expected offset: "
        "install the version of confluent-kafka that streamflow requires"
    )


verify_client_layout()


@cython.final
cdef class PartitionQueue:
    """The dedicated consumer queue of one partition. Create it before assignment, and close it before the consumer."""

    cdef object consumer
    cdef void* queue
    cdef bytes type, topic, origin
    cdef Buffer headers
    cdef Buffer out
    cdef Buffer untimed_record  # Holds a record until `PartitionBuffer.add_input` assigns its time.
    cdef PartitionBuffer partition_buffer
    cdef long long wall
    cdef object failure
    cdef IndexedWriteBatch rows
    cdef public long long fetch_offset
    cdef readonly bint at_end  # The last message was a partition EOF event.

    def __init__(self, consumer, str topic, int partition, long long offset, str type, str origin, int wake_fd):
        """Records become events of `type`. Records whose origin header equals `origin` are skipped."""
        self.consumer = consumer
        self.fetch_offset = offset
        self.headers = Buffer()
        self.untimed_record = Buffer()
        self.type = type.encode()
        self.origin = origin.encode()
        self.topic = b"" if topic == type else topic.encode()
        self.queue = get_partition_queue(get_client_handle(consumer, Consumer), topic.encode(), partition)
        if self.queue == NULL:
            raise KafkaException(KafkaError(KafkaError._UNKNOWN_PARTITION))
        forward_queue(self.queue, NULL)
        enable_queue_wakeup(self.queue, wake_fd, b"1", 1)

    def close(self):
        if self.queue != NULL:
            enable_queue_wakeup(self.queue, -1, NULL, 0)
            destroy_queue(self.queue)
            self.queue = NULL

    def fill_buffer(self, PartitionBuffer partition_buffer not None, long long wall):
        """Moves every queued message into `partition_buffer`."""
        self.partition_buffer = partition_buffer
        self.out = partition_buffer.entries
        self.wall = wall
        self.drain_queue()
        partition_buffer.flush_deferred_entries(wall, wall)
        partition_buffer.fetch_offset = self.fetch_offset

    def read_records(self):
        """Returns every queued message as a packed record."""
        self.partition_buffer = None
        self.out = Buffer()
        self.drain_queue()
        return self.out.take_bytes()

    def read_rows(self, IndexedWriteBatch rows not None):
        """Stores the key and value of every queued message in `rows`."""
        self.rows = rows
        try:
            self.drain_queue()
        finally:
            self.rows = None

    cdef int drain_queue(self) except -1:
        if self.rows is None:
            consume_queue(self.queue, 0, handle_message, <void*>self)
        else:
            with nogil:
                consume_queue(self.queue, 0, handle_row_message, <void*>self)
        if self.failure is not None:
            raise self.failure
        return 0

    cdef bint store_row(self, Message* message) noexcept nogil:
        """Stores `message` in `rows` without the GIL. Returns False if `process_message` must handle it."""
        if message.error or message.offset < self.fetch_offset:
            return False
        if not self.rows.put_row(
            make_span(message.key, message.key_size), make_span(message.value, message.value_size)
        ):
            return False
        self.fetch_offset = message.offset + 1
        self.at_end = False
        return True

    cdef int process_message(self, Message* message) except -1:
        cdef void* headers
        cdef Span name, value, packed
        cdef size_t index = 0
        cdef str reason
        self.at_end = message.error == PARTITION_END
        if self.at_end:  # The EOF offset covers transaction markers and aborted records, which are not delivered.
            self.fetch_offset = max(self.fetch_offset, message.offset)
            return 0
        if message.error:
            reason = message.value[:message.value_size].decode("utf-8", "replace") if message.value else None
            raise KafkaException(KafkaError(message.error, reason or ""))
        if message.offset < self.fetch_offset:
            return 0
        self.fetch_offset = message.offset + 1
        if self.rows is not None:
            raise MemoryError()  # `store_row` rejects a valid message only if allocation fails.
        self.headers.size = 0
        if get_message_headers(message, &headers) == 0:
            while get_header(headers, index, &name.data, &value.data, <size_t*>&value.size) == 0:
                name.size = strlen(name.data)
                index = index + 1
                if spans_equal(name, ORIGIN) and value.data and spans_equal(value, view_bytes(self.origin)):
                    return 0
                add_header(self.headers, name, value)
        cdef long long time = get_message_timestamp(message, NULL)
        if self.partition_buffer is None:
            self.pack_message(message, time, self.out)
        elif self.partition_buffer.can_use_timestamp(time):
            self.partition_buffer.open_entry(message.offset, time, self.wall)
            self.pack_message(message, time, self.out)
            self.partition_buffer.close_entry()
        else:
            self.untimed_record.size = 0
            packed = view_record(self.pack_message(message, time, self.untimed_record))
            self.partition_buffer.add_input(message.offset, packed, self.wall, True)
        return 0

    cdef inline Header* pack_message(self, Message* message, long long time, Buffer out) except NULL:
        """Appends `message`, with the packed `self.headers`, to `out` as an event."""
        cdef Header* record = add_record(
            out,
            EVENT,
            view_bytes(self.type),
            view_bytes(self.topic),
            make_span(message.key, message.key_size) if message.key else make_empty_span(),
            make_span(self.headers.data, self.headers.size),
            make_span(message.value, message.value_size) if message.value else make_empty_span(),
        )
        record.flags = (0 if message.key else NO_KEY) | (0 if message.value else NO_VALUE)
        record.time = time
        record.offset = message.offset
        record.partition = message.partition
        return record


cdef void handle_message(Message* message, void* queue) noexcept:
    if (<PartitionQueue>queue).failure is None:
        try:
            (<PartitionQueue>queue).process_message(message)
        except BaseException as failure:
            (<PartitionQueue>queue).failure = failure


cdef void handle_row_message(Message* message, void* queue) noexcept nogil:
    if not (<PartitionQueue>queue).store_row(message):
        with gil:
            handle_message(message, queue)


@cython.final
cdef class PartitionBatch:
    # Messages for one topic partition that have not yet been passed to the producer.
    cdef void* topic
    cdef int partition
    cdef Buffer messages
    cdef Py_ssize_t size  # Bytes produced to the partition since the last flush.

    cdef inline int add_message(self, Span key, Span value) except -1:
        cdef Message* message = <Message*>self.messages.reserve(sizeof(Message))
        memset(message, 0, sizeof(Message))
        message.key = key.data
        message.key_size = key.size
        message.value = value.data
        message.value_size = value.size
        self.messages.size += sizeof(Message)
        return 0

    cdef int produce_messages(self) except -1:
        cdef Message* messages = <Message*>self.messages.data
        cdef int i, sent = 0, count = self.messages.size // sizeof(Message)
        self.messages.size = 0
        if count > 50:
            with nogil:
                sent = produce_batch(self.topic, self.partition, 0, messages, count)
        elif count:
            sent = produce_batch(self.topic, self.partition, 0, messages, count)
        for i in range(count if sent < count else 0):
            if messages[i].error:
                raise KafkaException(KafkaError(messages[i].error))
        return 0


@cython.final
cdef class OutputRoute:
    # The destination of the records of one kind and type.
    cdef bytes name
    cdef int kind
    cdef str topic
    cdef list batches  # By partition; None until the partition is first used.
    cdef bytes headers
    cdef Py_ssize_t max_bytes
    cdef int partition_count


@cython.final
cdef class Publisher:
    """Produces records without copying them. The caller must keep the data alive until the transaction ends.

    The publisher flushes before a partition would get a second Kafka batch, because librdkafka keeps one batch of a
    partition in flight and busy-waits while another is queued behind it.
    """

    cdef object producer
    cdef void* handle
    cdef bytes origin
    cdef bint crc32
    cdef Py_ssize_t batch_bytes
    cdef double timeout_s
    cdef dict topics
    cdef dict batches  # By (topic, partition), for the current transaction.

    def __init__(self, producer, str origin, bint crc32, Py_ssize_t batch_bytes, double timeout_s):
        self.producer = producer
        self.handle = get_client_handle(producer, Producer)
        self.origin = origin.encode()
        self.crc32 = crc32
        self.batch_bytes = batch_bytes
        self.timeout_s = timeout_s
        self.topics = {}
        self.batches = {}

    def close(self):
        for handle in self.topics.values():
            destroy_topic_handle(<void*><size_t>handle)
        self.topics = {}
        self.batches = {}

    def produce_pending(self):
        """Passes all buffered messages to the producer."""
        for batch in self.batches.values():
            (<PartitionBatch>batch).produce_messages()
        self.batches = {}

    cdef PartitionBatch get_batch(self, str topic, int partition):
        cdef PartitionBatch batch = self.batches.get((topic, partition))
        if batch is None:
            batch = PartitionBatch.__new__(PartitionBatch)
            if topic not in self.topics:
                batch.topic = create_topic_handle(self.handle, topic.encode(), NULL)
                if batch.topic == NULL:
                    raise KafkaException(KafkaError(get_last_error()))
                self.topics[topic] = <size_t>batch.topic
            batch.topic = <void*><size_t>self.topics[topic]
            batch.partition = partition
            batch.messages = Buffer()
            self.batches[topic, partition] = batch
        return batch

    cdef inline int reserve_batch_space(self, PartitionBatch batch, Py_ssize_t size) except -1:
        if batch.size and batch.size + size + RECORD_OVERHEAD > self.batch_bytes:
            for other in self.batches.values():
                (<PartitionBatch>other).produce_messages()
                (<PartitionBatch>other).size = 0
            if self.producer.flush(self.timeout_s):
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        batch.size += size + RECORD_OVERHEAD
        return 0

    def publish_records(self, bytes records not None, resolve):
        """Produces each packed record. Returns the records that have no valid destination or are too large.

        `resolve(kind, type)` returns (topic, packed headers, size limit, partition count), or None to reject.
        """
        cdef Py_ssize_t start = 0
        cdef const Header* record
        cdef OutputRoute route = None
        cdef PartitionBatch batch
        cdef tuple name
        cdef dict routes = {}
        cdef list rejected = []
        cdef Span key
        cdef int partition
        while start < len(records):
            record = <const Header*>(<char*>records + start)
            start += record.size
            if route is None or route.kind != record.kind or not spans_equal(view_bytes(route.name), get_type(record)):
                name = (record.kind, copy_span(get_type(record)))
                route = routes.get(name) or routes.setdefault(name, create_route(name, resolve))
            if record.size + 200 > route.max_bytes or record.partition >= route.partition_count:
                rejected.append(copy_span(view_record(record)))
                continue
            partition = record.partition
            if partition < 0:  # A record without a key is partitioned by its contents.
                key = get_key(record) if record.key_size else view_record(record)
                partition = compute_partition(key, route.partition_count, self.crc32)
            batch = <PartitionBatch>route.batches[partition]
            if batch is None:
                batch = route.batches[partition] = self.get_batch(route.topic, partition)
            if record.headers_size or record.flags or route.headers:
                self.reserve_batch_space(batch, record.size + len(route.headers))
                batch.produce_messages()
                self.produce_with_headers(route, batch, record)
            else:
                self.reserve_batch_space(batch, record.key_size + get_value(record).size)
                batch.add_message(get_key(record), get_value(record))
        return rejected

    cdef int produce_with_headers(self, OutputRoute route, PartitionBatch batch, const Header* record) except -1:
        cdef void* headers = create_headers(2)
        cdef Span name, value, key = get_key(record)
        cdef Span record_headers = get_headers(record)
        cdef Span route_headers = view_bytes(route.headers)
        while read_next_header(&record_headers, &name, &value) or read_next_header(&route_headers, &name, &value):
            append_header(headers, name.data, name.size, value.data, value.size)
        if record.flags & SELF_EMITTED:
            append_header(headers, ORIGIN.data, ORIGIN.size, self.origin, len(self.origin))
        value = make_span(NULL, 0) if record.flags & NO_VALUE else get_value(record)
        cdef int error = producev(
            self.handle,
            V_TOPIC, batch.topic,
            V_PARTITION, batch.partition,
            V_KEY, NULL if record.flags & NO_KEY else key.data, key.size,
            V_VALUE, value.data, value.size,
            V_HEADERS, headers,
            V_END,
        )
        if error:
            destroy_headers(headers)
            raise KafkaException(KafkaError(error))
        return 0

    def write_chunks(self, str topic, int partition, bytes data not None, Py_ssize_t size):
        """Produces `data` as keyless records of at most `size` bytes. Up to five may be in flight together."""
        cdef PartitionBatch batch = self.get_batch(topic, partition)
        cdef Py_ssize_t start
        for start in range(0, len(data), size):
            batch.add_message(make_span(NULL, 0), make_span(<char*>data + start, min(size, len(data) - start)))
        batch.produce_messages()

    def write_rows_except_last(self, str topic, int partition, IndexedWriteBatch rows not None):
        """Produces all rows but the last, and returns its key and value to be produced with a delivery callback."""
        cdef PartitionBatch batch = self.get_batch(topic, partition)
        cdef const PackedRow* row = NULL
        cdef Span value
        for _ in range(len(rows) - 1):
            row = rows.get_next_row(row)
            value = (
                make_span(NULL, 0) if row.value_size == DELETED else make_span(get_value_pointer(row), row.value_size)
            )
            self.reserve_batch_space(batch, row.key_size + value.size)
            batch.add_message(get_row_key(row), value)
        batch.produce_messages()
        row = rows.get_next_row(row)
        return None if row == NULL else (copy_span(get_row_key(row)), value_kept(row))


cdef OutputRoute create_route(tuple name, resolve):
    cdef OutputRoute route = OutputRoute.__new__(OutputRoute)
    route.kind, route.name = name
    destination = resolve(route.kind, route.name.decode())
    if destination is not None:
        route.topic, route.headers, route.max_bytes, route.partition_count = destination
        route.batches = [None] * route.partition_count
    return route

"""Read-only queries over a shard's rows and journal. They have no effect that a flow can observe."""

from libc.stdint cimport uint64_t

from streamflow._core.base.hashing cimport update_digest
from streamflow._core.base.records cimport RECORDED, Header, get_key, get_shard_time, read_record, view_record
from streamflow._core.base.spans cimport copy_span, make_span, spans_equal, view_bytes
from streamflow._core.ops.calls cimport find_waiting_strand
from streamflow._core.ops.run_ops cimport Wait
from streamflow._core.shard.shard cimport Shard
from streamflow._core.state.row_cache cimport Row, ValueRow
from streamflow._core.state.row_keys cimport make_call_key, make_deployments_key
from streamflow._core.state.timers cimport Timer
from streamflow._core.values.values cimport pack_value, unpack_value
from streamflow._core.vm.entities cimport Entity, upgrade_entity
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.runs cimport WAIT_CHILDREN, PendingCall, Run, Strand
from streamflow._core.vm.scheduler cimport get_scheduler

from streamflow.durations import format_time


def _scan_rows(Shard shard, bytes start, bytes stop):
    cdef ExecutionContext context = shard.context
    cdef Row row
    for row_key in context.cache.scan_keys(start, stop):
        row = context.cache.peek_row(row_key)
        if row is not None and not 0 < row.expires <= context.now:
            yield row
        context.cache.evict_rows()


cdef object format_timestamp(long long time_ms):
    return format_time(min(time_ms, 253_402_300_799_999))


cdef dict describe_entity(ExecutionContext context, Entity entity):
    upgrade_entity(context, entity)
    key, _, part = entity.row_key[1:].partition(b"\xff")
    timers = sorted([((<Timer>timer).due, name) for name, timer in (entity.timers or {}).items()])
    return {
        "key": key.decode(),
        "part": part.decode(),
        "kind": entity.kind,
        "state": entity.state,
        "since": format_timestamp(entity.since),
        "fields": unpack_value(pack_value(entity.fields)),
        "gates": unpack_value(pack_value(entity.gates)),
        "timers": [{"name": name, "due": format_timestamp(due)} for due, name in timers],
    }


cdef dict describe_run(ExecutionContext context, Run run):
    cdef Strand strand
    cdef PendingCall pending
    cdef list waits = [], attention = []
    for strand in run.strands.values():
        if strand.op is None or strand.wait_state == WAIT_CHILDREN:
            continue
        wait = {"flow": strand.activation.flow.id, "step": strand.op.step, "for": type(strand.op).__name__.lower()}
        if strand.timer is not None:
            wait["until"] = format_timestamp(strand.timer.due)
        pending = <PendingCall>context.cache.peek_row(make_call_key(strand.token)) if strand.token else None
        if type(strand.op) is Wait:
            wait |= {"events": sorted((<Wait>strand.op).events), "label": (<Wait>strand.op).label}
            wait["detail"] = strand.detail
            if (<Wait>strand.op).needs_attention:
                attention.append({"reason": wait["label"], "step": strand.op.step, "detail": strand.detail})
        elif pending is not None:
            request = pending.request
            call = {"activity": request.activity, "attempt": request.attempt}
            wait |= call
            if pending.is_outcome_unknown:
                detail = call | {"idempotency_key": request.idempotency_key, "input": unpack_value(request.body)}
                attention.append({"reason": "unknown_outcome", "step": strand.op.step, "detail": detail})
        waits.append(wait)
    for _, flow, input, error in run.failed_compensations or ():
        detail = {"undo": flow, "input": input, "code": error["code"], "message": error["message"]}
        attention.append({"reason": "undo_failed", "step": error["step"], "detail": detail})
    view = {
        "id": context.format_run_id(run.number),
        "key": run.key.decode(),
        "flow": run.flow.id,
        "version": run.program.digest,
        "started": format_timestamp(run.started),
        "status": "attention" if attention else "waiting",
        "waits": waits,
        "attention": attention,
        "early": [entry[0] for entry in run.buffered_events or ()],
    }
    return unpack_value(pack_value(view))


def get_key_state(Shard shard not None, str key not None):
    """Returns `{key, state, fields, gates, timers, runs, parts}`; `parts` has the key's other entities by name."""
    cdef ExecutionContext context = shard.context
    cdef bytes encoded_key = key.encode()
    view = {"key": key, "state": None, "fields": {}, "gates": {}, "timers": [], "runs": [], "parts": {}}
    for entity in list_entities(shard, key) if key else ():
        summary = {member: entity[member] for member in ("state", "fields", "gates", "timers")}
        if entity["part"]:
            view["parts"][entity["part"]] = summary
        else:
            view |= summary
    cdef ValueRow index = get_scheduler(context).find_run_index(encoded_key)
    for number in list(index.value) if index is not None else ():
        view["runs"].append(describe_run(context, get_scheduler(context).find_run(number)))
    return view


def list_entities(Shard shard not None, str key=None, str prefix not None="", str after=None):
    """Yields all entities, or those of `key` whose part name starts with `prefix` and sorts after `after`.

    The key "" holds the shard-wide entities.
    """
    start = b"e"
    stop = b"e\xff"
    if key is not None:
        start = b"e" + key.encode() + b"\xff" + prefix.encode()
        stop = start + b"\xff"
        if after is not None:
            start = max(start, b"e" + key.encode() + b"\xff" + after.encode() + b"\0")
    for row in _scan_rows(shard, start, stop) if start < stop else ():
        yield describe_entity(shard.context, row)


def list_runs(Shard shard not None):
    for row in _scan_rows(shard, b"r", b"s"):
        yield describe_run(shard.context, row)


def get_run(Shard shard not None, long long number):
    """Returns the description of run `number`, or None if that run is not open."""
    cdef Run open_run = get_scheduler(shard.context).find_run(number)
    return None if open_run is None else describe_run(shard.context, open_run)


def list_deployments(Shard shard not None):
    """Returns [digest, time, revision] for each version that a worker activated, oldest first."""
    cdef ValueRow row = <ValueRow>shard.context.cache.peek_row(make_deployments_key())
    return [] if row is None else list(row.value)


def list_open_requests(Shard shard not None):
    """Yields (request, whether it may be restarted) for each local request that is still unresolved."""
    cdef PendingCall pending
    for pending in _scan_rows(shard, b"c", b"d"):
        if not pending.is_remote and not pending.is_outcome_unknown and not pending.expires:
            is_awaited = not pending.run_number or find_waiting_strand(shard.context, pending) is not None
            yield pending.request, is_awaited and pending.request.idempotent


# Journal queries


def filter_records_by_key(bytes journal not None, bytes key not None):
    """Returns the packed records of `journal` whose key is `key`."""
    cdef Py_ssize_t start = 0
    cdef const Header* record
    cdef list matches = []
    while start < len(journal):
        record = read_record(view_bytes(journal), start)
        start += record.size
        if spans_equal(get_key(record), view_bytes(key)):
            matches.append(copy_span(view_record(record)))
    return b"".join(matches)


def split_journal(bytes journal not None):
    """Returns (kind, shard time, packed records) for each input, including the RECORDED results that follow it."""
    cdef Py_ssize_t start = 0, end
    cdef const Header* record
    cdef list inputs = []
    while start < len(journal):
        record = read_record(view_bytes(journal), start)
        end = start + record.size
        while end < len(journal) and read_record(view_bytes(journal), end).kind == RECORDED:
            end += read_record(view_bytes(journal), end).size
        inputs.append((record.kind, get_shard_time(record), journal[start:end]))
        start = end
    return inputs


def get_next_due_time(Shard shard not None, long long until, bint retry):
    """Returns the due time of the next timer, or of the next retry if `retry` is true, capped at `until`."""
    cdef Timer timer = (shard.context.retries if retry else shard.context.timers).peek_due_timer(until - 1)
    return until if timer is None else timer.due


def get_id_sequence(Shard shard not None):
    """Returns the app identity and the shard's last sequence number, from which all generated ids derive."""
    return shard.context.identity, shard.context.sequence


cdef inline uint64_t unmix_word(uint64_t state) noexcept:
    return (state ^ state >> 29 ^ state >> 58) * 0xF1DE83E19937733DULL


def is_generated_uuid(Shard shard not None, uint64_t high, uint64_t low):
    """Returns whether a shard of this app generated the UUID with the 64-bit halves `high` and `low`.

    Inverting `update_digest` on `high` gives a candidate sequence number, which must then reproduce `low`.
    """
    cdef uint64_t[4] seed = [shard.context.identity, 0, 0, 0]
    cdef uint64_t nibble, candidate, prefix_state
    for index in range(shard.context.shards):
        seed[1] = index
        prefix_state = (unmix_word(update_digest(1, make_span(<char*>seed, 16))) ^ 16) - 1
        for nibble in range(16):  # The UUID version field overwrote these four bits.
            candidate = high & ~0xF000ULL | nibble << 12
            seed[2] = unmix_word(unmix_word((unmix_word(candidate) ^ 32) - 1)) ^ prefix_state
            if update_digest(candidate, make_span(<char*>seed, 32)) >> 2 | 1ULL << 63 == low:
                return True
    return False

"""Keeps a worker's ``SharedWatermarks`` current, and serves those of its shards to other workers.

The worker's own shards are read in memory. For the others it writes one request to each worker, and only if a
shard waits and the end offsets do not already confirm the watermark. The response is one inbox entry.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from streamflow.runtime.shard_input import ShardInput
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.watermark_records import MIN_WATERMARK, encode_watermark, encode_worker_request


class WatermarkExchange:
    """``list_inputs`` returns the inputs of the running shards. ``send_record`` writes to a shard's inbox."""

    def __init__(
        self,
        shared: SharedWatermarks,
        list_inputs: Callable[[], list[ShardInput]],
        send_record: Callable[[int, bytes], None],
    ) -> None:
        self._shared = shared
        self._list_inputs = list_inputs
        self._send_record = send_record

    def exchange_watermarks(self, wall_ms: int) -> bool:
        """Run once after each step of the shards. Return whether a watermark that a shard waits for has advanced."""
        shared = self._shared
        all_inputs = self._list_inputs()
        inputs = [shard_input for shard_input in all_inputs if shard_input.has_never_forwarded]
        required_ms = max((each.required_peer_watermark_ms for each in inputs), default=MIN_WATERMARK)
        if required_ms == MIN_WATERMARK and not shared.requests:
            return False
        has_advanced = False
        for shard_input in inputs:
            if shared.shards[shard_input.shard_index].caught_up_at_ms < required_ms:
                has_advanced |= shared.apply_watermark(shard_input.build_watermark(), wall_ms)
        local_shards = {shard_input.shard_index for shard_input in all_inputs}
        if inputs and len(local_shards) < len(shared.shards):
            self._send_requests(inputs[0].shard_index, local_shards, required_ms, wall_ms)
        if shared.requests:
            self._send_responses(inputs, local_shards)
        return has_advanced

    def _send_requests(
        self, reply_shard: int, local_shards: Collection[int], required_ms: int, wall_ms: int
    ) -> None:
        shared = self._shared
        # A watermark that has reached the last probe may be confirmed by the next one, without a request.
        required_ms = min(required_ms, shared.probe_time_ms)
        covered_shards = set(local_shards)
        for index, progress in shared.shards.items():
            if index in covered_shards or not progress.needs_request(required_ms, wall_ms):
                continue
            self._send_record(index, encode_worker_request(reply_shard, wall_ms + 1))
            # The request also reaches the other shards of that worker, unless a timeout suggests that they moved.
            colocated_shards = () if progress.has_open_request() else progress.colocated_shards
            progress.outgoing_request_ms = wall_ms + 1
            for other_index in colocated_shards:
                other = shared.shards[other_index]
                if index in other.colocated_shards and not other.has_open_request():
                    other.outgoing_request_ms = wall_ms + 1
                    covered_shards.add(other_index)

    def _send_responses(self, inputs: Collection[ShardInput], local_shards: Collection[int]) -> None:
        shared = self._shared
        watermarks = [shard_input.build_watermark() for shard_input in inputs]
        response = b"".join(encode_watermark(watermark, is_forwarding=False) for watermark in watermarks)
        caught_up_at_ms = min((watermark.caught_up_at_ms for watermark in watermarks), default=MIN_WATERMARK)
        for reply_shard, request in list(shared.requests.items()):
            if reply_shard in local_shards or not watermarks:
                del shared.requests[reply_shard]
                continue
            is_complete = caught_up_at_ms >= request.until_ms
            # A shard with a backlog reports its progress, which the requesting worker needs for its own backlog.
            has_progress = shared.probe_time_ms >= request.received_ms and response != request.last_response
            if is_complete or has_progress:
                request.last_response = response
                self._send_record(reply_shard, response)
            if is_complete:
                del shared.requests[reply_shard]

"""Raises an app's format once every member of its consumer group supports a higher one.

A worker that supports a higher format than the app's announces it in the ``app`` topic, under its member id. A
member without an announcement supports only the app's current format. Member ids are used because they change with
every restart, whereas a broker may keep the client id of a static member's first process.
"""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from streamflow.log.kafka.internal_topics import AppMetadata, read_app_records, write_app_metadata
from streamflow.log.kafka.topics import TopicAdmin


class FormatNegotiator:
    """``metadata`` is the app's metadata at startup. Only one thread at a time may call ``negotiate_format``."""

    def __init__(self, topics: TopicAdmin, app_topic: str, metadata: AppMetadata) -> None:
        self._topics = topics
        self._clients = topics.clients
        self._partition = (app_topic, 0)
        self._metadata = metadata
        self._formats_by_member: dict[str, int] = {}
        self._read_end_offset = 0

    @property
    def app_format(self) -> int:
        return self._metadata.format

    def negotiate_format(self, member_id: str, supported_format: int) -> list[str]:
        """Implements ``WorkerLog.negotiate_format`` for the group member ``member_id``. Blocks."""
        if member_id not in self._formats_by_member:
            write_app_metadata(self._clients, replace(self._metadata, members={member_id: supported_format}))
        self._read_new_records()
        if self.app_format >= supported_format:
            return []
        members = self._fetch_members()
        if member_id not in members:
            raise self._clients.make_unavailable_error(
                "to confirm this worker's membership", f"the group has no member {member_id}"
            )
        formats = {id: self._formats_by_member.get(id, self.app_format) for id in members}
        if (common_format := min(formats.values())) > self.app_format:
            # Older releases read this record at startup, and exit before they join the group.
            write_app_metadata(self._clients, replace(self._metadata, format=common_format, members={}))
            self._read_new_records()
        return sorted(members[id] for id, format in formats.items() if format < supported_format)

    def _read_new_records(self) -> None:
        end_offset = self._topics.fetch_end_offsets([self._partition])[self._partition]
        if end_offset != self._read_end_offset:
            records = read_app_records(self._clients, self._topics)
            for record in records:
                self._formats_by_member |= record.members
                if record.format > self.app_format:
                    self._metadata = record
            self._read_end_offset = end_offset

    def _fetch_members(self) -> dict[str, str]:
        """Returns a display name for each member id. A static member is included until its session expires."""
        group = self._clients.settings.name
        with self._clients.translate_errors(f"to describe the group {group}"):
            futures = self._topics.admin_client.describe_consumer_groups(
                [group], request_timeout=self._clients.timeout_s
            )
            return {member.member_id: _format_member(member) for member in futures[group].result().members}


def _format_member(member: Any) -> str:
    return f"{member.group_instance_id or member.client_id} at {member.host.lstrip('/')}"

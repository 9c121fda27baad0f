"""A fake schema registry with the subset of the REST API that Confluent's serializers and streamflow use."""

import json
import re
import uuid
from base64 import b64encode
from urllib.parse import unquote, urlsplit


class FakeSchemaRegistry:
    def __init__(self, login=None):
        self.is_unavailable = False
        self.requested_paths = []
        self._schemas = []
        self._subjects = {}
        self._authorization = login and f"Basic {b64encode(login.encode()).decode()}"

    def register_schema(self, subject, schema, kind="AVRO", references=()):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = {"schema": text, "schemaType": kind, "references": list(references)}
        if entry not in self._schemas:
            self._schemas.append(entry)
        id, versions = self._schemas.index(entry) + 1, self._subjects.setdefault(subject, [])
        if id not in versions:
            versions.append(id)
        return id

    def __call__(self, request, body):
        path = unquote(urlsplit(request.path).path)
        self.requested_paths.append(path)
        if self.is_unavailable:
            return 503, None
        if self._authorization not in (None, request.headers["Authorization"]):
            return 401, {"error_code": 401, "message": f"refused {request.headers['Authorization']}"}
        if path == "/schemas/types":
            return 200, ["AVRO", "JSON", "PROTOBUF"]
        if match := re.fullmatch(r"/schemas/(ids|guids)/(.+)", path):
            id = int(match[2]) if match[1] == "ids" else uuid.UUID(match[2]).int
            known = 0 < id <= len(self._schemas)
            return (
                (200, self._get_entry(id))
                if known
                else (404, {"error_code": 40403, "message": "Schema not found"})
            )
        if not (match := re.fullmatch(r"/subjects/(.+?)(?:/versions(?:/(\w+))?)?", path)):
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        subject, version = match.groups()
        if body:
            payload = json.loads(body)
            id = self.register_schema(
                subject, payload["schema"], payload.get("schemaType", "AVRO"), payload.get("references") or ()
            )
        elif subject in self._subjects:
            id = self._subjects[subject][-1 if version == "latest" else int(version) - 1]
        else:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        return 200, self._get_entry(id) | {
            "subject": subject,
            "version": self._subjects[subject].index(id) + 1,
        }

    def _get_entry(self, id):
        return self._schemas[id - 1] | {"id": id, "guid": str(uuid.UUID(int=id))}

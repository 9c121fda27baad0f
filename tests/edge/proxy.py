"""A TCP proxy to the test broker that can simulate a network partition."""

import socket
import threading
from contextlib import suppress

END_TRANSACTION = 26


class KafkaProxy:
    """Forwards Kafka frames, and rewrites the advertised broker port so that clients keep using the proxy."""

    def __init__(self, bootstrap):
        host, port = bootstrap.rsplit(":", 1)
        self._broker = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        proxy_port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{proxy_port}"
        self._encoded_addresses = [host.encode() + number.to_bytes(4) for number in (int(port), proxy_port)]
        self._sockets = []
        self.restore_connection()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def disconnect_clients(self):
        self.is_connected = False
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def restore_connection(self, disconnect_at_commit_of=None):
        """Accepts connections, and drops the commit response that follows a request with the given bytes."""
        self._trigger = disconnect_at_commit_of
        self._armed = False
        self._dropped_connection = None
        self.is_connected = True

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.disconnect_clients()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not self.is_connected:
                    client.close()
                    continue
                broker = socket.create_connection(self._broker)
                self._sockets += [client, broker]
                for arguments in (
                    (client, broker, self._inspect_request),
                    (broker, client, self._rewrite_response),
                ):
                    threading.Thread(target=self._forward_frames, args=arguments, daemon=True).start()

    def _forward_frames(self, source, target, transform):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := source.recv(4, socket.MSG_WAITALL):
                target.sendall(
                    size + transform(source.recv(int.from_bytes(size), socket.MSG_WAITALL), source, target)
                )
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def _inspect_request(self, frame, client, broker):
        self._armed |= bool(self._trigger and self._trigger in frame)
        if self._armed and int.from_bytes(frame[:2]) == END_TRANSACTION:
            self._dropped_connection = broker
        return frame

    def _rewrite_response(self, frame, broker, client):
        if self._dropped_connection is broker:
            self.disconnect_clients()
        return frame.replace(*self._encoded_addresses)

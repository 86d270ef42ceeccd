"""A TCP relay on loopback that records what passes through it."""

import contextlib
import select
import socket
import threading
import time


def connect(port):
    """Waits for the listener."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=60)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


class Relay:
    """Passes connections to its own `port` on to `target`.

    `records` has, for each connection, the bytes that the client sent and those that it received.
    """

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.records = []
        self._is_over = False
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._is_over = True
        self._thread.join()
        self._listener.close()

    def _run(self):
        routes = {}
        while not self._is_over:
            for source in select.select([self._listener, *routes], [], [], 0.05)[0]:
                if source is self._listener:
                    self._accept(routes)
                elif source in routes:
                    self._forward(source, routes)
        for each in routes:
            each.close()

    def _accept(self, routes):
        client = self._listener.accept()[0]
        try:
            server = socket.create_connection(("127.0.0.1", self._target))
        except ConnectionError:
            client.close()
            return
        self.records.append((sent := bytearray(), received := bytearray()))
        routes.update({client: (server, sent), server: (client, received)})

    @staticmethod
    def _forward(source, routes):
        other, record = routes[source]
        with contextlib.suppress(ConnectionError):
            if data := source.recv(1 << 16):
                record += data
                other.sendall(data)
                return
        for each in source, other:
            del routes[each]
            each.close()

"""A relay to a test's own PostgreSQL or broker that can be cut, or can go silent as a lost network does."""

import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, server=None):
        self.target = server and str(server.socket)  # a socket's path, a port on loopback, or None while unplugged
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._ends = set()
        self._abandoned = set()
        self.flowing = threading.Event()
        self.flowing.set()
        self.lose_answer_to = None  # the next request that holds these bytes gets through, and its answer does not
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct_url):
        return f"postgresql://postgres@{self.address}/{direct_url.rpartition('/')[2]}"

    def cut(self):
        _hang_up(*self._ends)

    def abandon(self):
        """The connections of the moment stay open and carry nothing more. New ones work."""
        self._abandoned = set(self._ends)

    def close(self):
        _hang_up(self._listener, *self._ends)
        self._listener.close()
        self.flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), _connected(self.target) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends |= {client, server}
            deaf = threading.Event()
            answers = threading.Thread(target=self._pump, args=(server, client, deaf, False), daemon=True)
            answers.start()
            self._pump(client, server, deaf, True)
            answers.join()
            self._ends -= {client, server}

    def _pump(self, source, sink, deaf, asks):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and (asks or not deaf.is_set()):
                self.flowing.wait()
                if asks and (marker := self.lose_answer_to) and marker in data:
                    self.lose_answer_to = None
                    deaf.set()
                if sink not in self._abandoned:
                    sink.sendall(data)
        self.flowing.wait()
        _hang_up(source, sink)


def _connected(target):
    if target is None:
        raise ConnectionRefusedError
    is_port = isinstance(target, int)
    server = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
    try:
        server.connect(("127.0.0.1", target) if is_port else target)
    except OSError:
        server.close()
        raise
    if is_port:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

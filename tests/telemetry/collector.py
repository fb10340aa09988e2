"""An OTLP/HTTP receiver on loopback, which reads what it is sent with the protocol's own protobuf classes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self, tls=None):
        self.bodies, self.headers = [], []
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                is_otlp = (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
                if is_otlp:
                    collector.headers.append(self.headers)
                    collector.bodies.append(body)
                collector.answering.wait(60)
                self.send_response(200 if is_otlp else 404)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def batches(self):
        return [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]

    def spans(self, trace_id=None):
        spans = [span for batch in self.batches() for scope in batch.scope_spans for span in scope.spans]
        return [span for span in spans if trace_id in (None, span.trace_id.hex())]


def attributes(holder):
    def plain(value):
        inner = getattr(value, value.WhichOneof("value"))
        return [plain(each) for each in inner.values] if value.HasField("array_value") else inner

    return {each.key: plain(each.value) for each in holder.attributes}

"""A fault-injecting HTTP proxy in front of the fake or the real Label Studio."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

DROP_RESPONSE = "drop the response"


class FaultInjectingProxy(ThreadingHTTPServer):
    def __init__(self, backend):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.backend = backend
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        self.faults = []

    def fail_once(self, method, path_part, fault):
        """`fault` is a status to return without forwarding, or DROP_RESPONSE to forward only."""
        self.faults.append((method, path_part, fault))

    def pop_fault(self, method, path):
        for index, (fault_method, path_part, _) in enumerate(self.faults):
            if fault_method == method and path_part in path:
                return self.faults.pop(index)[2]
        return None


class _Handler(BaseHTTPRequestHandler):
    def handle_call(self):
        proxy, url = self.server, httpx2.URL(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        proxy.calls.append((self.command, url, len(body)))
        fault = proxy.pop_fault(self.command, url.path)
        if isinstance(fault, int):
            status, content = fault, "proxy error"
        else:
            status, content = proxy.backend(self.command, url, self.headers["Authorization"], body)
        if fault != DROP_RESPONSE:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if content is None else json.dumps(content).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = handle_call

    def log_message(self, *_):
        pass


def create_forwarder(http):
    def forward(method, url, authorization, body):
        headers = {"Authorization": authorization or "", "Content-Type": "application/json"}
        response = http.request(method, url, headers=headers, content=body)
        return response.status_code, response.json() if response.content else None

    return forward


@contextmanager
def run_proxy(backend):
    with FaultInjectingProxy(backend) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=[0.01])
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()

"""Proxies on the way to a server. Each is on loopback, and leads only to the test's own server."""

import asyncio
import http.client
import http.server
import os
import select
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

import jobledger
import pytest
from jobledger import errors


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@contextmanager
def listening(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def reverse_proxy(server):
    """Refuses a large body without reading it, and a body with a forbidden word."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            length = int(self.headers["Content-Length"])
            if length > 1 << 20:
                return self.send_error(413)
            body = self.rfile.read(length)
            if b"DROP TABLE" in body:
                return self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\nblocked")
            with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as upstream:
                upstream.request("POST", self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                reply = answer.read()
            self.send_response(answer.status)
            self.send_header("Content-Length", len(reply))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply)

    return listening(Handler)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_result_that_a_proxy_refuses_fails_the_job(server, ledger, tmp_path, is_async):
    (tmp_path / "big").write_bytes(bytes(8 << 20))
    results = ["x" * (8 << 20), tmp_path / "big", "DROP TABLE", ValueError("DROP TABLE"), "small"]

    def plain(job):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    async def later(job):
        return plain(job)

    def outcome():
        run_id = ledger.start_run({"name": "w", "steps": {"s": {"worker": "q"}}})["run_id"]
        ledger.wait(run_id, timeout=120)
        return ledger.status(f"{run_id}.s.1")["outcome"]

    function = jobledger.worker("q")(later if is_async else plain)
    with (
        reverse_proxy(server) as address,
        jobledger.Client(f"http://{address}", server.token) as client,
        function.running(client),
    ):
        for status in (413, 413, 403, 403):
            assert f"the answer was {status}" in outcome()["failure"]["message"]
        assert outcome() == {"output": "small"}


def test_https_goes_through_the_proxy_and_loopback_does_not(server, tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:ledger.invalid,IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-out", cert, "-keyout", key, *names]
    subprocess.run(make, check=True, capture_output=True)
    server.kill()
    server.start(f"--tls-cert={cert}", f"--tls-key={key}")
    asked = []

    class Tunnel(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            if self.headers["Proxy-Authorization"] != "Basic bWU6cEBzcw==":
                return self.send_error(407)
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", server.port)) as far:
                other = {far: self.connection, self.connection: far}
                while True:
                    ready = select.select(list(other), [], [])[0][0]
                    if not (data := ready.recv(1 << 16)):
                        return
                    other[ready].sendall(data)

    async def ask(client):
        async with client:
            return await client.request("GET", "/v1/caller")

    with listening(Tunnel) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
        for url in ("https://ledger.invalid", server.url):
            with jobledger.Client(url, server.token, ca=cert) as client:
                assert client.request("GET", "/v1/caller") == asyncio.run(ask(client.to_async()))
        assert asked == ["ledger.invalid:443"] * 2

        with pytest.raises(errors.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            jobledger.Client("https://other.invalid", server.token, ca=cert).contract("j")
        monkeypatch.setenv("HTTPS_PROXY", address)
        with pytest.raises(errors.Unreachable, match="the proxy .* 407"):
            jobledger.Client("https://ledger.invalid", server.token, patience=0).contract("j")


@pytest.mark.parametrize(
    ("host", "exempt"),
    [("a.ledger.invalid", "x, .ledger.invalid"), ("ledger.invalid", "*"), ("192.0.2.7", "192.0.2.0/24")],
)
def test_an_unusable_proxy_is_refused_unless_the_host_is_exempt(monkeypatch, host, exempt):
    # Making a client opens no connection.
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hush@proxy.invalid")
    with pytest.raises(errors.BadInput, match="NO_PROXY") as refusal:
        jobledger.Client(f"https://{host}", "jl_0")
    assert "hush" not in str(refusal.value)
    monkeypatch.setenv("no_proxy", exempt)
    assert jobledger.Client(f"https://{host}", "jl_0").url == f"https://{host}"

import json
import signal
import subprocess

import jobledger
import pytest


class Server:
    """A server that a test may kill and start again, with the token of the admin `aiko`."""

    def __init__(self, folder):
        self.folder, self.port = folder, 0
        self.cli("init")
        self.token = self.cli("token", "create", "--actor=aiko", "--role=admin")["token"]
        self.start()

    def cli(self, *arguments):
        command = ["jobledger", "--json", f"--ledger={self.folder}", *arguments]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def start(self, *options):
        command = ["jobledger", "serve", f"--ledger={self.folder}", f"--listen={self.port}", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def serve(tmp_path):
    servers = []
    yield lambda: servers.append(Server(tmp_path)) or servers[-1]
    for server in servers:
        server.kill()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def ledger(server):
    with jobledger.Client(server.url, server.token) as client:
        yield client

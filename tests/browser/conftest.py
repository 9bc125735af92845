"""A server with a ledger of its own for each test, and one Chromium for all of them."""

import functools
import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

BINARY = os.environ["JOBLEDGER_BINARY"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=30_000)


class Server:
    """`jobledger serve` on a terminal, so that it prints its sign-in link."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "JOBLEDGER_ACTOR": "aiko",
            "NO_COLOR": "1",
        }
        self.cli("init")
        reader, writer = pty.openpty()
        command = [BINARY, "serve", "--listen", "0", "--log-level", "error"]
        self.process = subprocess.Popen(command, cwd=folder, env=self.env, stdout=writer)
        os.close(writer)
        self.terminal = open(reader)  # noqa: SIM115
        links = (re.search(r"(http://\S+)/sign-in\S+", line) for line in self.terminal)
        self.link, self.url = next(found for found in links if found).group(0, 1)

    def cli(self, *words, status=0):
        ran = subprocess.run([BINARY, *words, "--json"], cwd=self.folder, env=self.env, capture_output=True)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return json.loads(ran.stdout)

    def write(self, name, document):
        (self.folder / name).write_text(document if isinstance(document, str) else json.dumps(document))
        return name

    def create(self, job, **inputs):
        contract = self.write("contract.json", {"capability": "write", "inputs": inputs})
        self.cli("create", job, "--file", contract, "--reason", "planned")

    def change(self, job, revision, assignment, reason):
        why = ["--reason", reason, "--actor", "planner"]
        self.cli(
            "append", job, "--layer", "materializer", "--expect", str(revision), "--set", assignment, *why
        )

    def approval(self, job):
        return self.cli("status", job)["approval"]


@pytest.fixture(scope="session")
def launch():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield functools.partial(playwright.chromium.launch, executable_path=program, args=QUIET)


@pytest.fixture(scope="session")
def browser(launch):
    return launch()


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    yield server
    server.process.terminate()
    server.process.wait()
    server.terminal.close()


@pytest.fixture
def has_script():
    return True


@pytest.fixture
def page(browser, server, has_script):
    """Signed in by the link. A script's error, a CSP breach or a request elsewhere fails the test."""
    faults = []
    context = browser.new_context(base_url=server.url, java_script_enabled=has_script)
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    page.goto(server.link)
    yield page
    context.close()
    assert faults == []

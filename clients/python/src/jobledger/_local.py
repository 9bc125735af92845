"""A private server on a folder of this machine."""

import atexit
import os
import subprocess

from . import _program
from ._api import Place
from ._blocking import Client


def local(folder: Place | None = None, *, actor: str | None = None, unconfined: bool = False) -> Client:
    """Serves a ledger on loopback, and returns an admin's client.

    A `folder`, or a postgres:// URL, gets a ledger if it has none. Without one, the ledger must exist: it is
    the one that JOBLEDGER names, or the nearest at or above the current folder.

    The server ends when the client is closed or this process ends, however that happens. `actor` defaults
    to JOBLEDGER_ACTOR or the login name. With `unconfined`, the commands of runs may write anywhere.
    """
    options = [f"--actor={actor}"] if actor else []
    if folder is not None:
        options.append(f"--ledger={os.fspath(folder) or '.'}")
        _program.run("init", *options)
    if unconfined:
        options.append("--unconfined")
    # In a session of its own, so that Ctrl-C reaches us first and jobs in progress can still be finished.
    server = subprocess.Popen(
        _program.command("serve", "--private", "--listen=0", "--log-level=error", *options),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert server.stdout
        printed = b""
        while not printed.endswith(b"\n}\n") and (line := server.stdout.readline()):
            printed += line
        listening = _program.reply(printed)
        return _LocalClient(listening["url"], listening["token"], server)
    except BaseException:
        _end(server)
        raise


class _LocalClient(Client):
    def __init__(self, url: str, token: str, server: "subprocess.Popen[bytes]") -> None:
        # Nobody restarts this server, so there is little to wait for.
        super().__init__(url, token, patience=2)
        self._server, self._process = server, os.getpid()
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        super().close()
        if self._process == os.getpid() and self._server.returncode is None:
            _end(self._server)


def _end(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    server.communicate()

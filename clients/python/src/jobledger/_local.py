"""A private server on a folder of this machine."""

import atexit
import getpass
import os
import subprocess
from contextlib import suppress

from . import _program
from ._api import Place
from ._blocking import Client
from ._error import Error


def local(folder: Place = ".", *, actor: str | None = None, unconfined: bool = False) -> Client:
    """Serves the ledger in `folder` on loopback, making it if there is none, and returns an admin's client.

    The server ends when the client is closed or this process ends, however that happens. `actor` defaults
    to JOBLEDGER_ACTOR or the login name. With `unconfined`, the commands of runs may write anywhere.
    """
    ledger = f"--ledger={os.path.abspath(folder)}"
    env = {"JOBLEDGER_ACTOR": actor} if actor else {}
    _program.run("init", ledger, env=env)
    name = actor or os.environ.get("JOBLEDGER_ACTOR") or _login()
    grant = _program.run(
        "token", "create", ledger, f"--actor={name}", "--role=admin", "--reason=a private server", env=env
    )
    options = [
        "--listen=0",
        "--log-level=error",
        "--until-stdin-closes",
        *(["--unconfined"] if unconfined else []),
    ]
    # In a session of its own, so that Ctrl-C reaches us first and jobs in progress can still be finished.
    server = subprocess.Popen(
        _program.command("serve", ledger, *options),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert server.stdout
        printed = b""
        while not printed.endswith(b"\n}\n") and (line := server.stdout.readline()):
            printed += line
        return _LocalClient(_program.reply(printed)["url"], grant["token"], grant["token_id"], server)
    except BaseException:
        _end(server)
        raise


class _LocalClient(Client):
    def __init__(self, url: str, token: str, token_id: str, server: "subprocess.Popen[bytes]") -> None:
        # Nobody restarts this server, so there is little to wait for.
        super().__init__(url, token, patience=2)
        self._token_id, self._server, self._process = token_id, server, os.getpid()
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._process == os.getpid() and self._server.returncode is None:
            with suppress(Error):
                self.request("POST", f"/v1/tokens/{self._token_id}/revoke", reason="the private server ends")
            _end(self._server)
        super().close()


def _end(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    server.communicate()


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid-{os.getuid()}"

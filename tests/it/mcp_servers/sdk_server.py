"""An MCP server made with the protocol's Python SDK. With `http`, it prints its address and wants a token."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

server = MCPServer("tides")


@server.tool()
def forecast(harbour: str, days: int | None = None) -> str:
    """Tells the time of high water."""
    return f"high water in {harbour} is at noon, for {days or 1} day"


def serve_http() -> None:
    app = server.streamable_http_app()
    authorization = (b"authorization", f"Bearer {os.environ['TIDES_KEY']}".encode())

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_refused = scope["type"] == "http" and authorization not in scope["headers"]
        await (Response(status_code=401) if is_refused else app)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])


if sys.argv[1:] == ["http"]:
    serve_http()
else:
    server.run()

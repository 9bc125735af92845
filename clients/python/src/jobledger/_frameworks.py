"""What the decorator knows of agent frameworks. None is imported: their classes are known by name."""

import gc
import sys
from typing import Any

# What frameworks pass beside a model's arguments, by package and class. It holds clients and their secrets.
_CONTEXTS = {
    ("agents", "RunContextWrapper"),
    ("langgraph", "Runtime"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
}
# What frameworks make of a function, by package and class.
_TOOLS = {
    ("agents", "FunctionTool"),
    ("langchain_core", "BaseTool"),
    ("mcp", "Tool"),
    ("pydantic_ai", "Tool"),
}
# Some decorators return the function unmarked, and keep it in an object: its module, class and attribute.
_REGISTRATIONS = [
    ("mcp.server.mcpserver.tools.base", "Tool", "fn"),
    ("pydantic_ai.tools", "Tool", "function"),
]


def is_context(value: Any) -> bool:
    return _package_of(value, _CONTEXTS) is not None


def require_unregistered(function: Any) -> None:
    """Raises if a framework has the function already, since its calls would go around the wrapper."""
    if package := _package_of(function, _TOOLS) or _registrar_of(function):
        raise TypeError(
            f"{package} has made this function a tool already, and would call it without approval: "
            "put `@calls.tool` below the framework's decorator, directly above the `def`"
        )


def _package_of(value: Any, classes: set[tuple[str, str]]) -> str | None:
    """The package of the one among `classes` of which `value` is an instance."""
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if (package, kind.__name__) in classes:
            return package
    return None


def _registrar_of(function: Any) -> str | None:
    for module, name, attribute in _REGISTRATIONS:
        if kind := getattr(sys.modules.get(module), name, None):
            # Nothing leads from a function to its agent or server, but each instance refers to its class.
            for holder in gc.get_referrers(kind):
                if type(holder) is kind and getattr(holder, attribute, None) is function:
                    return module.partition(".")[0]
    return None

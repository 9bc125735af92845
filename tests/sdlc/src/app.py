"""The calculator over HTTP."""

from calculator import CalculationError, evaluate
from flask import Flask, request


def create_app() -> Flask:
    app = Flask(__name__)
    added: list[float] = []

    @app.post("/api/calculate")
    def calculate() -> tuple[dict[str, float | str], int]:
        try:
            return {"result": evaluate(request.get_json()["expr"])}, 200
        except CalculationError as error:
            return {"error": error.kind}, 400

    @app.post("/api/memory")
    def memory() -> dict[str, float]:
        added.append(request.get_json()["add"])
        return {"memory": sum(added)}

    return app

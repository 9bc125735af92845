from app import create_app


def test_an_error_becomes_a_bad_request():
    reply = create_app().test_client().post("/api/calculate", json={"expr": "1/0"})
    assert (reply.status_code, reply.json) == (400, {"error": "zero"})

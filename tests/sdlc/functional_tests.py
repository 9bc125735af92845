from app import create_app


def post(route, **body):
    return create_app().test_client().post(f"/api/{route}", json=body).json


def test_req_001_arithmetic():
    assert post("calculate", expr="(2+3)*4") == {"result": 20}


def test_req_002_square_root():
    assert post("calculate", expr="sqrt(16)") == {"result": 4}


def test_req_003_errors():
    assert post("calculate", expr="2+") == {"error": "syntax"}


def test_req_004_memory():
    assert post("memory", add=5) == {"memory": 5}

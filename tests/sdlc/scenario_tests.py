from app import create_app


def test_adding_up_a_bill():
    client = create_app().test_client()
    for line in ["2*3", "8/2"]:
        price = client.post("/api/calculate", json={"expr": line}).json["result"]
        total = client.post("/api/memory", json={"add": price}).json["memory"]
    assert total == 10

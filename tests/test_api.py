"""The results API, through its own application."""

import json

import pytest
from fastapi.testclient import TestClient

from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from retigon_node.services import api, corrections, forgetting, patients
from retigon_node.services.corrections import Target
from retigon_node.services.patients import Naming
from retigon_node.web.api import results_api
from retigon_node.web.app import create_app
from tests.rig.photographs import photograph


def client_of(node, token=None):
    token = token or api.add_token(node.acting(), "registry")
    return TestClient(results_api(node.store, node.settings), headers={"Authorization": f"Bearer {token}"})


def poll(client, after="0-0", limit=2):
    results = []
    while True:
        page = client.get("/results", params={"after": after, "limit": limit}).json()
        results, after = [*results, *page["results"]], page["next"]
        if not page["more"]:
            return results, after


def test_a_client_that_polls_misses_no_change(either):
    node, client = either, client_of(either)
    node.work(*(photograph(n, PatientID=f"P{n}", StudyInstanceUID=f"1.{n}") for n in (1, 2, 3, 4)))
    node.work(photograph(1, PatientID="HELD"))
    node.work(photograph(PatientID="SILENT"), silent=True)
    node.sql("UPDATE visits SET change_number = 0 WHERE id < 4")
    results, after = poll(client)
    told = {one["visit"]: one["patient"] and one["patient"]["id"] for one in results}
    assert told == {1: "P1", 2: "P2", 3: "P3", 4: "P4", 5: None, 6: None}
    assert results[0]["not_assessed"] == ["R"]
    assert results[0]["eyes"][0]["score"] == node.case(1).result.finding.probability
    assert poll(client, after) == ([], after)

    node.sign(2, Outcome.GLAUCOMA_SUSPECTED, urgent=True)
    [signed], after = poll(client, after)
    assert (signed["recommendation"], signed["signed"], signed["eyes"][0]["score"]) == (
        "refer_urgently",
        True,
        None,
    )

    patients.merge(node.acting(), Naming("P2"), Naming("P3"))
    results, after = poll(client, after)
    assert {one["visit"]: one["patient"]["id"] for one in results}[2] == "P3"
    found = client.post("/results/search", json={"patient_id": "P2"}).json()
    assert [one["visit"] for one in found] == [2, 3]

    corrections.withdraw(node.acting(), Target(study_uid="1.3"), "Misfiled")
    forgetting.erase(node.acting(), Naming("P4"), "Asked")
    results, after = poll(client, after)
    assert {one["visit"] for one in results} == {3, 4}
    assert not any(value for one in results for key, value in one.items() if key != "visit")


def test_each_result_that_is_read_is_audited(node):
    node.work(photograph(PatientID="P1"), photograph(PatientID="P2"))
    client = client_of(node)
    client.get("/results/2")
    client.post("/results/search", json={"patient_id": "P1"})
    client.post("/results/search", json={"patient_id": "nobody"})
    trail = node.sql("SELECT case_id, action, detail FROM events WHERE audited AND actor = 'token:registry'")
    assert trail == [(2, "read the result", ""), (1, "read the result", "")]


def test_only_a_live_token_gets_in(node):
    node.work(photograph())
    token = api.add_token(node.acting(), "registry", days=1)
    assert token not in str(node.sql("SELECT * FROM api_tokens") + node.sql("SELECT * FROM events"))
    with pytest.raises(RefusedError):
        api.add_token(node.acting(), "registry")
    client = client_of(node, token)

    def statuses(**headers):
        asked = [client.get(path, headers=headers) for path in ("/results", "/results/1")]
        asked.append(client.post("/results/search", json={"patient_id": "DEMO-1"}, headers=headers))
        return {answer.status_code for answer in asked}

    assert statuses() == {200}
    assert all(
        statuses(Authorization=wrong) == {401} for wrong in ("", "Bearer", f"Basic {token}", "Bearer x")
    )
    node.sql("UPDATE api_tokens SET expires_at = created_at - 1")
    assert statuses() == {401}
    node.sql("UPDATE api_tokens SET expires_at = NULL")
    api.revoke_token(node.acting(), "registry")
    assert statuses() == {401}


def test_a_wrong_request_is_told_why(node):
    node.work(*(photograph(PatientID="1", IssuerOfPatientID=issuer) for issuer in ("A", "B")))
    client = client_of(node)
    for path, status in {
        "/results?limit=201": 400,
        "/results?after=7": 400,
        f"/results?after={'9' * 30}-1": 400,
        "/results?after=999-1": 409,
        "/results/99": 404,
        f"/results/{2**63}": 400,
        "/docs": 404,
    }.items():
        answer = client.get(path)
        assert (answer.status_code, type(answer.json()["detail"])) == (status, str), path
    searches = (
        {"patient_id": "1"},
        {"patient_id": "1", "issuer": "B"},
        {"patient_id": "\0"},
        {"patient_id": "\ud800"},
        {},
    )
    headers = {"Content-Type": "application/json"}
    answers = [client.post("/results/search", content=json.dumps(one), headers=headers) for one in searches]
    assert [answer.status_code for answer in answers] == [409, 200, 400, 400, 400]


def test_openapi_describes_a_read_only_api_behind_a_token(node):
    paths = client_of(node).get("/openapi.json").json()["paths"]
    operations = {(method, path): one for path in paths for method, one in paths[path].items()}
    assert set(operations) == {("get", "/results"), ("get", "/results/{visit}"), ("post", "/results/search")}
    assert all(one["security"] == [{"HTTPBearer": []}] for one in operations.values())


def test_a_token_from_the_command_opens_the_api_and_no_page(node):
    token = node.cli("tokens", "add", "registry", "--days", "30").stdout.strip()
    headers = {"Authorization": f"Bearer {token}"}
    client = TestClient(
        create_app(node.store, node.settings), node.url, headers=headers, follow_redirects=False
    )
    answer = client.get("/api/v1/results")
    assert (answer.json()["results"], answer.headers["Cache-Control"]) == ([], "no-store")
    assert client.get("/worklist").status_code == 303
    [listed] = node.json("tokens", "list")
    assert listed["created_at"] <= listed["used_at"] < listed["expires_at"]

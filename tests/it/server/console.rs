//! The console over plain HTTP. What needs a browser is in tests/browser.

use serde_json::{Value, json};

use super::{Answer, Served, http::create};
use crate::support::Project;

const OWN: &str = "Sec-Fetch-Site: same-origin";
const APPROVE: &str = "POST /jobs/x/approval";
const YES: &str = "action=approve&revision=1&reason=fine";

/// A request with no bearer token, and these lines of headers.
fn browse(served: &Served, request: &str, headers: &[&str], form: &str) -> Answer {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let (host, length) = (served.address(), form.len());
    Answer::read(served.open(format!(
        "{request} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n{headers}\r\n{form}"
    )))
}

fn header<'a>(answer: &'a Answer, name: &str) -> &'a str {
    answer.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
}

/// The header that a browser would send after signing in.
fn sign_in(served: &Served, token: &str) -> String {
    let answer = browse(served, "POST /sign-in", &[OWN], &format!("token={token}"));
    format!("Cookie: a=b; {}", header(&answer, "set-cookie").split(';').next().unwrap())
}

fn with_job() -> Served {
    let served = Served::new();
    served.ask("POST /v1/jobs", create("x")).is(201);
    served
}

fn approval(served: &Served) -> Value {
    served.ask("GET /v1/jobs/x/status", "").is(200)["approval"].take()
}

#[test]
fn every_page_needs_a_caller_and_has_the_policy() {
    let served = with_job();
    let (reader, file) = (served.token("ben", "reader"), served.ask("POST /v1/artifacts", "text").is(201));
    let file = format!("/files/{}", file["sha256"].as_str().unwrap());
    let pages = "/ /jobs /jobs/x /jobs/x/approval?revision=1 /jobs/x/contract /runs /audit /audit/export /experiments /console/poll";
    for page in pages.split(' ').chain([&*file, &format!("{file}/download")]) {
        let request = format!("GET {page}");
        let (stranger, known) = (browse(&served, &request, &[], ""), served.ask_as(&reader, &request, ""));
        assert_eq!((stranger.status, known.status), (401, 200), "{page}");
        assert!(stranger.body.contains(&format!(r#"name="next" value="{page}""#)), "{page}");
        for answer in [stranger, known] {
            let policy = header(&answer, "content-security-policy");
            assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
            assert!(!policy.contains("unsafe") && header(&answer, "cache-control") == "no-store", "{page}");
        }
    }
}

#[test]
fn bad_addresses_get_a_page_that_says_why() {
    let served = with_job();
    for (page, status, code) in [
        ("/jobs/absent", 404, "unknown-job"),
        ("/jobs/x?revision=9", 404, "unknown-revision"),
        ("/jobs/x/approval?revision=9", 404, "unknown-revision"),
        ("/jobs/x?fields=99999999999999999999", 400, "bad-input"),
        ("/jobs/%ff", 400, "bad-input"),
        ("/runs/absent", 404, "unknown-run"),
        ("/audit?since=soon", 400, "bad-input"),
        ("/audit/export?field=inputs", 400, "bad-pointer"),
        ("/experiments/absent", 404, "unknown-experiment"),
    ] {
        let answer = served.ask(&format!("GET {page}"), "");
        assert!(
            answer.status == status && answer.body.contains(&format!("<code>{code}")),
            "{page}: {answer:?}"
        );
    }
}

#[test]
fn a_session_is_not_the_token_and_ends_with_it_or_on_signing_out() {
    let served = Served::new();
    let token = served.token("ben", "approver");
    let answer =
        browse(&served, "POST /sign-in", &[OWN], &format!("token={token}&next=%2Faudit%3Factor%3Dben"));
    let cookie = header(&answer, "set-cookie");
    assert!(cookie.ends_with("; httponly; samesite=lax") && !cookie.contains(&token[3..]), "{cookie}");
    assert_eq!(header(&answer, "location"), "/audit?actor=ben");

    let (first, second) = (sign_in(&served, &token), sign_in(&served, &token));
    let status = |request, cookie: &str| browse(&served, request, &[OWN, cookie], "").status;
    assert_eq!([status("GET /", &first), status("GET /v1/caller", &first)], [200, 401]);
    assert_eq!(
        [status("POST /sign-out", &first), status("GET /", &first), status("GET /", &second)],
        [303, 401, 200]
    );
    served.ok(&format!("token revoke {token}"));
    assert_eq!(status("GET /", &second), 401);
    let refused = browse(&served, "POST /sign-in", &[OWN], &format!("token={token}"));
    assert_eq!((refused.status, header(&refused, "set-cookie")), (401, ""));
}

#[test]
fn signing_in_leads_only_to_this_server_and_behind_tls_the_cookie_is_secure() {
    let served = Served::start(Project::new(), "--behind-tls-proxy");
    for next in ["//other.test", "/%5Cother.test", "https://other.test", "/%09/other.test"] {
        let answer = browse(&served, "POST /sign-in", &[OWN], &format!("token={}&next={next}", served.admin));
        assert_eq!(header(&answer, "location"), "/", "{next}");
        assert!(header(&answer, "set-cookie").ends_with("; secure"));
    }
}

#[test]
fn a_write_must_come_from_the_console() {
    let served = with_job();
    let (cookie, own) = (sign_in(&served, &served.admin), format!("Origin: {}", served.url));
    let strangers = [
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
        "Origin: http://other.test",
        "Origin: null",
        "Accept: */*",
    ];
    for request in [APPROVE, "POST /runs/r", "POST /audit", "POST /sign-in", "POST /sign-out"] {
        for origin in strangers {
            let answer = browse(&served, request, &[&cookie, origin], YES);
            assert!(answer.status == 403 && answer.body.contains("cross-origin"), "{request}, {origin}");
        }
    }
    assert_eq!(served.ask(&format!("{APPROVE}\nOrigin: http://other.test"), YES).status, 403);
    assert_eq!(approval(&served)["state"], "pending");
    assert_eq!(browse(&served, APPROVE, &[&cookie, &own], YES).status, 303);
    assert_eq!(approval(&served), json!({"state": "valid", "actor": "aiko", "reason": "fine"}));
}

#[test]
fn roles_and_the_policy_apply_as_in_the_api() {
    let served = Served::new();
    let policy = json!({"policy": {"approval": {"approvers": ["ben"]}}, "reason": "r"});
    served.ask("PUT /v1/policy", policy).is(200);
    served.ask("POST /v1/jobs", create("x")).is(201);
    for (actor, role, code) in [
        ("ben", "reader", "missing-role"),
        ("ben", "runner", "missing-role"),
        ("eve", "approver", "not-approver"),
    ] {
        let token = served.token(actor, role);
        assert!(served.ask_as(&token, "GET /", "").body.contains("Waiting for someone else"));
        let answer = served.ask_as(&token, APPROVE, YES);
        assert!(
            answer.status == 403 && answer.body.contains(code) && !answer.body.contains("Approve revision"),
            "{role}"
        );
        assert_eq!(served.ask_as(&token, "POST /runs/r", "action=cancel&reason=r").status, 404);
    }
    assert_eq!(approval(&served)["state"], "pending");
    assert_eq!(served.ask_as(&served.token("ben", "approver"), APPROVE, YES).status, 303);
}

#[test]
fn an_artifact_is_text_or_a_download() {
    let served = Served::new();
    for markup in ["<script>alert(1)</script>", r#"<svg onload="alert(1)"/>"#] {
        let stored = served.ask("POST /v1/artifacts", markup).is(201);
        let path = format!("GET /files/{}", stored["sha256"].as_str().unwrap());
        let page = served.ask(&format!("{path}?path=a.html"), "").body;
        assert!(page.contains("alert(1)") && !page.contains(markup));
        let download = served.ask(&format!("{path}/download"), "");
        let headers = ["content-type", "content-disposition", "x-content-type-options"]
            .map(|name| header(&download, name));
        assert_eq!(
            (headers, &*download.body),
            (["application/octet-stream", "attachment", "nosniff"], markup)
        );
    }
}

#[test]
fn a_review_follows_the_policy_and_tells_types_and_files_apart() {
    let served = Served::new();
    let fields = json!({"/spec": {"owner": "materializer"}, "/spec/a/hint": {"owner": "materializer", "approval": false}});
    let policy = json!({"fields": fields, "transitions": {"queue": "materializer", "start": "materializer", "finish": "materializer", "cancel": "materializer"}});
    served.ask("PUT /v1/policy", json!({"policy": policy, "reason": "r"})).is(200);
    let spec = |n: Value, hint: u32, text: &str| {
        let sha256 = served.ask("POST /v1/artifacts", text).is(201)["sha256"].take();
        json!({"spec": {"a": {"n": n, "hint": hint}, "notes": {"path": "n.md", "sha256": sha256}}})
    };
    served
        .ask("POST /v1/jobs", json!({"job_id": "x", "contract": spec(json!(1), 1, "old\n"), "reason": "r"}))
        .is(201);
    assert_eq!(served.ask(APPROVE, YES).status, 303);
    let change = json!({"layer": "materializer", "expected_revision": 1, "merge": spec(json!("1"), 2, "new\n"), "reason": "why"});
    served.ask("POST /v1/jobs/x/changes", change).is(200);

    let since = served.ask("GET /v1/jobs/x/review", "").is(200)["since"].take();
    let differences = since["differences"].as_array().unwrap();
    assert_eq!(
        differences.iter().map(|found| &found["name"]).collect::<Vec<_>>(),
        ["/spec/a/n", "/spec/notes", "n.md"]
    );
    assert_eq!(
        [&differences[0]["diff"], &differences[2]["diff"]],
        ["@@ -1 +1 @@\n-1\n+\"1\"\n", "@@ -1 +1 @@\n-old\n+new\n"]
    );
    assert_eq!([&since["edits"][0]["actor"], &since["edits"][0]["reason"]], ["aiko", "why"]);
}

#[test]
fn an_address_decides_on_one_revision_on_every_page_of_files_and_after_any_refusal() {
    let served = Served::new();
    let sha256 = served.ask("POST /v1/artifacts", "text").is(201)["sha256"].take();
    let files: Vec<_> = (0..51).map(|n| json!({"path": format!("{n}.md"), "sha256": sha256})).collect();
    let contract = json!({"capability": "c", "inputs": {"files": files, "minutes": 12}});
    served.ask("POST /v1/jobs", json!({"job_id": "x", "contract": contract, "reason": "r"})).is(201);
    assert_eq!(header(&served.ask("GET /jobs/x/approval", ""), "location"), "/jobs/x/approval?revision=1");
    let page = |query: &str| served.ask(&format!("GET /jobs/x/approval?{query}"), "").body;
    assert!(page("revision=1").contains("/jobs/x/approval?revision=1&amp;files=50"));
    served.ok("append x --layer runner --expect 1 --set /audit/n=1 --reason uncovered");
    assert!(page("revision=1&files=50").contains("Approve revision 1"));

    served.ok("append x --layer materializer --expect 2 --set /inputs/minutes=90 --reason longer");
    let refused = served.ask(APPROVE, "action=approve&revision=1&reason=+").body;
    for page in [page("revision=1&files=50"), refused] {
        assert!(
            page.contains("revision 1, which you were shown") && !page.contains("Approve revision"),
            "{page}"
        );
        assert!(page.contains("/jobs/x/approval?revision=3&amp;since=1"), "{page}");
    }
    let next = page("revision=3&since=1&files=50");
    assert!(
        next.contains("revision 1, which you were shown") && next.contains("Approve revision 3"),
        "{next}"
    );
}

#[test]
fn a_revoked_job_is_in_the_inbox_though_queued_and_an_old_page_revokes_no_later_approval() {
    let served = with_job();
    let approve = || {
        served.ok("approve x --revision 1 --overrule --reason fine");
        served.json("status x")["position"].take()
    };
    let revoke = |position: &Value| {
        served.ask(APPROVE, format!("action=revoke&revision=1&approval={position}&reason=no")).status
    };
    let first = approve();
    served.ok("queue x --reason ready");
    let page = served.ask("GET /jobs/x/approval?revision=1", "").body;
    assert!(page.contains(&format!(r#"name="approval" value="{first}""#)), "{page}");
    assert_eq!(revoke(&first), 303);
    let waiting = served.ask("GET /v1/approvals", "").is(200)["jobs"][0].take();
    assert_eq!([&waiting["job_id"], &waiting["phase"], &waiting["approval"]], ["x", "queued", "revoked"]);

    let second = approve();
    assert_eq!((revoke(&first), approval(&served)["state"].take()), (409, json!("valid")));
    assert_eq!(revoke(&second), 303);
}

#[test]
fn an_empty_list_says_whether_a_filter_emptied_it() {
    let served = with_job();
    for (page, words) in [
        ("/runs", "Start one"),
        ("/runs?state=halted", "No runs match"),
        ("/jobs?phase=failed", "No jobs match"),
    ] {
        assert!(served.ask(&format!("GET {page}"), "").body.contains(words), "{page}");
    }
}

#[test]
fn lists_are_paged_and_an_export_is_whole() {
    let served = Served::new();
    let commands: Vec<_> = (0..1100).map(|n| json!({"type": "create", "job_id": format!("j{n}"), "contract": {"capability": "c"}, "reason": "=1+1"})).collect();
    served.ask("POST /v1/commits", json!({"commands": commands})).is(200);
    for page in ["/", "/jobs", "/audit"] {
        let body = served.ask(&format!("GET {page}"), "").body;
        assert!(
            body.contains(">j1099<") && !body.contains(">j1000<") && body.contains(r#"rel="next""#),
            "{page}"
        );
    }
    assert_eq!(
        served.ask("GET /audit/export?type=created&format=csv", "").body,
        served.ok("log --type created --csv")
    );
    assert_eq!(served.ask("GET /audit/export?type=created&format=jsonl", "").body.lines().count(), 1100);
}

#[test]
fn a_run_is_viewed_by_the_page_and_at_any_moment_until_it_is_erased() {
    let project = Project::new();
    let gate = json!({"gate": "run.reworks == 1", "on_fail": [{"rework": "s0"}], "run": "true"});
    let mut steps: serde_json::Map<_, _> =
        (1..70).map(|n| (format!("s{n}"), json!({"needs": ["s0"], "gate": "true"}))).collect();
    steps.insert("s0".into(), gate);
    project.write("w.json", json!({"name": "w", "steps": steps}).to_string());
    project.ok("run w.json --id r");
    let served = Served::start(project, "");
    let view = |query: &str| served.ask(&format!("GET /v1/runs/r/view?{query}"), "").is(200);

    let now = view("limit=1&skip_jobs=1");
    assert_eq!(
        json!([now["step_count"], now["job_count"], now["jobs"][0]["job_id"], now["taken"]]),
        json!([70, 2, "r.s0.2", [["s0", "s0", 1]]])
    );
    let rounds = now["gates"]["s0"]["rounds"].as_array().unwrap().iter();
    let rounds: Vec<_> =
        rounds.map(|round| json!([round[0]["passed"], round[0]["values"]["run.reworks"]])).collect();
    assert_eq!(rounds, [json!([false, 0]), json!([true, 1])]);
    assert_eq!(view("skip_steps=60")["diagram"]["nodes"].as_array().unwrap().len(), 10);

    let count = now["moment_count"].as_u64().unwrap();
    let forwards: Vec<_> = (1..=count).map(|moment| view(&format!("moment={moment}"))).collect();
    assert_eq!((&forwards[0]["status"]["state"], forwards.last()), (&json!("running"), Some(&view(""))));
    for (index, expected) in forwards.iter().enumerate().rev() {
        assert_eq!(view(&format!("moment={}", index + 1)), *expected);
        assert_eq!(served.ask(&format!("GET /runs/r?moment={}", index + 1), "").status, 200);
    }
    served.ok("erase r --reason asked");
    for query in ["", "moment=1"] {
        served.ask(&format!("GET /v1/runs/r/view?{query}"), "").refuses(404, "erased");
    }
}

#[test]
#[ignore = "needs Chromium and Playwright; tests/all runs it"]
fn it_works_in_a_browser() {
    let mut pytest = std::process::Command::new("pytest");
    pytest.args(["-q", "-p", "no:cacheprovider", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser")]);
    let ran = pytest
        .env("JOBLEDGER_BINARY", env!("CARGO_BIN_EXE_jobledger"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
}

#[test]
fn a_browser_at_an_unknown_address_gets_a_page() {
    let served = Served::new();
    for (request, status) in [("GET /job/j", 404), ("GET /sign-out", 405)] {
        let page = served.ask(&format!("{request}\nAccept: text/html"), "");
        assert!(page.status == status && page.body.contains("Back to the inbox"), "{page:?}");
        assert!(page.head.contains("content-security-policy"));
    }
    served.ask("GET /v1/job/j\nAccept: text/html", "").refuses(404, "unknown-route");
}

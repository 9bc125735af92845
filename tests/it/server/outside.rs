//! Clients that we did not write.

use super::Served;
use crate::support::{Project, Ran};

#[test]
#[ignore = "needs schemathesis; tests/all runs it"]
fn generated_requests_get_only_the_replies_that_the_document_describes() {
    let served = Served::start(Project::new(), "--log-level error");
    // Without something that exists, most requests would end at 404.
    served.write("w.yaml", "steps: {a: {worker: outside, approval: required}}");
    served.ok("workflow add w.yaml --reason r");
    served.run("run w --id r").exits(5);
    served.ok("create j --capability label --reason r");
    served.write(
        "schemathesis.toml",
        "[parameters]\n'path.job_id' = 'j'\n'path.run_id' = 'r'\n'path.name' = 'w'",
    );
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth";
    let mut command = served.program("schemathesis");
    command.args(["run", &format!("{}/openapi.json", served.url), "--checks", checks]);
    command.args(["--header", &format!("Authorization: Bearer {}", served.admin)]);
    // The stream never ends, and revoking tokens would lock the tester out.
    command.args(["--exclude-operation-id", "FollowEvents", "--exclude-operation-id", "RevokeToken"]);
    command.args("--phases fuzzing --max-examples 10 --seed 1 --suppress-health-check all".split(' '));
    Ran::from(command.output().unwrap()).exits(0);
}

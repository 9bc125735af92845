//! Who may approve, and which jobs need it, when a policy or a capability leaves that unsaid.

use crate::server::Served;
use crate::support::Project;

#[test]
fn an_empty_list_of_approvers_is_refused() {
    let project = Project::new();
    for approvers in ["[]", "", "null"] {
        project.write("policy.yaml", format!("approval:\n  approvers: {approvers}\n"));
        project.fails("policy set policy.yaml -m gone", 2, "bad-policy");
    }
}

#[test]
fn a_capability_that_says_nothing_of_approval_takes_the_policys_default() {
    let project = Project::new();
    let state_under = |job: &str, declaration: &str| {
        project.write("c.yaml", format!("name: c\nworker: w\n{declaration}"));
        project.ok("capability add c.yaml -m new");
        project.json(&format!("create {job} --capability c -m new"))["approval"]["state"].take()
    };
    assert_eq!(state_under("a", ""), "pending");
    assert_eq!(state_under("b", "approval: not_required"), "not_required");
    project.write("policy.yaml", "approval: {default: not_required}");
    project.ok("policy set policy.yaml -m trusting");
    assert_eq!(state_under("c", ""), "not_required");
}

#[test]
fn only_an_admin_approves_their_own_work_unless_the_policy_says_otherwise() {
    let served = Served::new();
    let author = served.token("ben", "materializer --role approver");
    let own_approval = |job: &str, token: &str| {
        let mut both = served.program("sh");
        let script = format!(
            "jobledger create {job} --capability label -m new && jobledger approve {job} --revision 1 -m ok"
        );
        both.args(["-c", &script]).env("JOBLEDGER_TOKEN", token).output().unwrap().status.success()
    };
    assert!(!own_approval("a", &author) && own_approval("b", &served.admin));
    for (separate, job, token) in [(false, "c", &author), (true, "d", &served.admin)] {
        served.write("policy.yaml", format!("approval: {{separate: {separate}}}"));
        served.ok("policy set policy.yaml -m ours");
        assert_eq!(own_approval(job, token), !separate);
    }
}

//! Approval rules on plain jobs, on a clock that the test moves.

use jobledger::contract::{ApprovalState, EventType, Phase};
use jobledger::ledger::Filter;

use super::*;

const HOUR: i64 = 3600;

/// A desk with the job `j` of a capability that has this `approval`.
fn desk_with(approval: Value, inputs: Value) -> Desk {
    let desk = Desk::new();
    desk.declare(json!({"name": "deploy", "approval": approval}));
    desk.create("j", json!({"capability": "deploy", "inputs": inputs})).unwrap();
    desk
}

/// Acts on `j` as someone who has only this role.
fn act_as(desk: &Desk, name: &str, role: &str, action: Action) -> Result<Status> {
    let actor = Actor::authenticated(name, [role.to_owned()].into()).unwrap();
    desk.ledger.send(&actor, Command::new(&id("j"), action, "decided"))
}

fn approve_as(desk: &Desk, name: &str) -> Result<Status> {
    act_as(desk, name, "approver", approve(desk.status("j").contract_revision))
}

/// The approval's state, who has approved, and how many more must.
fn standing(desk: &Desk) -> Value {
    let approval = desk.status("j").approval;
    let names: Vec<_> = approval.given.iter().map(|given| &given.actor).collect();
    json!([approval.state, names, approval.missing()])
}

fn kinds(desk: &Desk) -> Vec<EventType> {
    desk.ledger.log(&Filter::of(&id("j"))).unwrap().events.iter().map(|event| event.kind).collect()
}

#[test]
fn a_condition_that_holds_or_fails_needs_approval_and_a_change_never_removes_the_need() {
    let rule = json!({"if": "inputs.env == 'prod'"});
    for (inputs, state) in [
        (json!({"env": "prod"}), ApprovalState::Pending),
        (json!({}), ApprovalState::Pending),
        (json!({"env": "test"}), ApprovalState::NotRequired),
    ] {
        assert_eq!(desk_with(rule.clone(), inputs).status("j").approval.state, state);
    }
    let not_a_truth = desk_with(json!({"if": "inputs.env"}), json!({"env": "test"}));
    assert_eq!(not_a_truth.status("j").approval.state, ApprovalState::Pending);

    let desk = desk_with(rule, json!({"env": "test"}));
    desk.act("j", Action::Queue).unwrap();
    for env in ["prod", "test"] {
        let status = desk.edit("j", "materializer", Edit::set("/inputs/env", env)).unwrap();
        assert_eq!((status.approval.state, status.phase), (ApprovalState::Pending, Phase::Draft));
    }
}

#[test]
fn a_count_takes_different_people_and_a_change_or_a_rejection_voids_them_all() {
    let desk = desk_with(json!({"count": 2}), json!({}));
    approve_as(&desk, "zo\u{eb}").unwrap();
    refused(approve_as(&desk, "zoe\u{308}"), Code::AlreadyApproved);
    let error = refused(desk.act("j", Action::Queue), Code::NotApproved);
    assert_eq!(error.message(), "the approval of j is pending (approved by zoë; 1 more must approve)");

    desk.edit("j", "dispatcher", Edit::set("/dispatch/queue", "night")).unwrap();
    assert_eq!(standing(&desk), json!(["pending", ["zoë"], 1]));
    desk.edit("j", "materializer", Edit::set("/inputs/env", "prod")).unwrap();
    assert_eq!(standing(&desk), json!(["stale", [], 2]));

    approve_as(&desk, "ben").unwrap();
    act_as(&desk, "cy", "approver", Action::Reject { revision: 3 }).unwrap();
    refused(approve_as(&desk, "dee"), Code::OverruleNeeded);
    act_as(&desk, "dee", "approver", Action::Approve { revision: 3, overrule: true }).unwrap();
    assert_eq!(standing(&desk), json!(["pending", ["dee"], 1]));
    approve_as(&desk, "ben").unwrap();
    assert_eq!(standing(&desk.reopen()), json!(["valid", ["dee", "ben"], 0]));
}

#[test]
fn only_the_group_decides_and_its_role_decides_nothing_else() {
    let desk = desk_with(json!({"group": "sre"}), json!({}));
    act_as(&desk, "ben", "approver:sre", approve(1)).unwrap();
    for role in ["approver", "approver:dba"] {
        for action in [approve(1), Action::Reject { revision: 1 }, Action::Revoke { approval: None }] {
            refused(act_as(&desk, "cy", role, action), Code::MissingRole);
        }
    }
    let ungrouped = desk_with(json!("required"), json!({}));
    refused(act_as(&ungrouped, "ben", "approver:sre", approve(1)), Code::MissingRole);
}

#[test]
fn moving_to_a_laxer_capability_keeps_the_terms() {
    let desk = desk_with(json!({"group": "sre", "count": 2}), json!({}));
    desk.declare(json!({"name": "lax", "approval": {"within": "1h"}}));
    let status = desk.edit("j", "materializer", Edit::set("/capability", "lax")).unwrap();
    assert_eq!(json!(status.approval.terms), json!({"groups": ["sre"], "count": 2, "within": "1h"}));
}

#[test]
fn a_late_approval_is_refused_with_no_timer_and_no_change_puts_the_time_off() {
    let desk = desk_with(json!({"count": 2, "within": "2h"}), json!({}));
    desk.site.move_clock(HOUR);
    approve_as(&desk, "ben").unwrap();
    desk.edit("j", "materializer", Edit::set("/inputs/env", "prod")).unwrap();
    desk.site.move_clock(HOUR - 1);
    approve_as(&desk, "ben").unwrap();
    desk.ledger.expire(&id("j")).unwrap();
    desk.site.move_clock(1);
    let error = refused(approve_as(&desk, "cy"), Code::OverruleNeeded);
    assert_eq!(
        error.message(),
        "the approval of j is rejected (ledger: expired: it was not approved within 2h)"
    );

    // An overruling starts the count again, after the expiry that it overrules.
    act_as(&desk, "cy", "approver", Action::Approve { revision: 2, overrule: true }).unwrap();
    assert_eq!(standing(&desk), json!(["pending", ["cy"], 1]));
    use EventType::{Approved, Changed, Created, Expired};
    assert_eq!(kinds(&desk), [Created, Approved, Changed, Approved, Expired, Approved]);
}

#[test]
fn an_approval_that_is_not_used_in_time_is_void_and_nobody_can_stretch_it() {
    let desk = desk_with(json!({"valid_for": "2h"}), json!({}));
    desk.queue("j");
    desk.site.move_clock(HOUR);
    approve_as(&desk, "ben").unwrap();
    desk.site.move_clock(HOUR);
    refused(desk.act("j", Action::Start { revision: 1 }), Code::NotApproved);
    desk.ledger.expire(&id("j")).unwrap();
    let status = desk.status("j");
    assert_eq!((status.approval.state, status.phase), (ApprovalState::Stale, Phase::Draft));

    desk.start("j");
    desk.site.move_clock(3 * HOUR);
    assert_eq!(desk.act("j", succeed()).unwrap().approval.state, ApprovalState::Valid);
}

#[test]
fn a_restarted_server_can_find_each_time_limit() {
    let desk = desk_with(json!({"within": "2h"}), json!({}));
    let due = desk.status("j").approval.due.unwrap();
    let desk = desk.reopen();
    let timed = || desk.ledger.timed_jobs().unwrap().iter().map(|job| job.due).collect::<Vec<_>>();
    assert_eq!(timed(), [due]);
    approve_as(&desk, "ben").unwrap();
    assert_eq!(timed(), []);
}

#[test]
fn a_policys_default_may_be_a_rule_that_sees_the_capabilitys_name() {
    let desk = Desk::new();
    desk.set_policy(json!({"approval": {"default": {"if": "capability.startsWith('drop')"}}})).unwrap();
    desk.declare(json!({"name": "drop_table"}));
    let state = |name: &str| desk.create(name, json!({"capability": name})).unwrap().approval.state.name();
    assert_eq!(["drop_table", "drop_label", "select"].map(state), ["pending", "pending", "not_required"]);
    let too_few = json!({"approval": {"default": {"count": 2}, "approvers": ["ben"]}});
    refused(desk.set_policy(too_few), Code::BadPolicy);
}

#[test]
fn a_rule_that_cannot_mean_what_its_author_meant_is_refused() {
    let declare = |approval: &Value| {
        from_value::<Capability>(&json!({"name": "c", "approval": approval})).and_then(|read| read.check())
    };
    let bad = json!([
        true, "requried", [], ["required"], {"cuont": 2}, {"count": 0}, {"count": 101}, {"count": null},
        {"group": null}, {"group": ""}, {"group": "*"}, {"group": "approver:sre"}, {"within": "0s"},
        {"valid_for": 5}, {"if": "inputs.env =="}, {"if": "steps.a.ok"}, vec![json!({}); 33],
    ]);
    for approval in bad.as_array().unwrap() {
        assert!(declare(approval).is_err(), "{approval}");
    }
    for approval in
        [json!({"count": 100}), json!(vec![json!({}); 32]), json!({"if": "inputs.a.all(x, x > 1)"})]
    {
        declare(&approval).unwrap();
    }
}

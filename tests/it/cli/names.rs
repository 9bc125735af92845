//! Names that Unicode can write in more than one way.

use jobledger::contract::{Actor, Id};

use crate::support::Project;

#[test]
fn a_new_name_that_could_pass_for_another_is_refused() {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {run: 'true'}}");
    for name in ["cafe\u{301}", "ca\u{200b}fé"] {
        project.write("policy.yaml", format!("fields: {{/inputs: {{owner: {name}}}}}"));
        for line in [
            format!("create {name} --capability c --reason r"),
            format!("create j --capability c --reason r --actor {name}"),
            format!("run w.yaml --id {name}"),
            format!("token create --actor {name} --role reader"),
        ] {
            assert_eq!(project.fails(&line, 2, "bad-id")["hint"], "write it as `café`");
        }
        assert_eq!(
            project.fails("policy set policy.yaml --reason r", 2, "bad-policy")["hint"],
            "write it as `café`"
        );
        project.fails(&format!("token create --actor a --role worker:{name}"), 2, "bad-id");
    }
}

#[test]
fn japanese_names_work_and_their_variants_are_one_person() {
    let project = Project::new();
    project.write("policy.yaml", "approval: {separate: true}");
    project.ok("policy set policy.yaml --reason r");
    project.ok("create 第１話 --capability c --reason r --actor '葛\u{e0100}城\u{3000}が'");
    project.fails("approve 第１話 --revision 1 --reason r --actor '葛城 が'", 4, "own-work");
    project.ok("approve 第１話 --revision 1 --reason r --actor \u{fa19}田");
}

#[test]
fn a_queue_is_one_queue_in_any_form() {
    let project = Project::new();
    project.ok("create j --capability c --reason r");
    project.ok("append j --layer dispatcher --expect 1 --set /dispatch/queue=か\u{3099}っこう --reason r");
    project.ok("approve j --revision 2 --reason r");
    project.ok("queue j --reason r");
    assert_eq!(project.ok("claim がっこう"), "j\n");
}

#[test]
fn a_stored_name_is_read_as_it_was_written() {
    let name = "cafe\u{301}\u{200b}";
    assert_eq!(serde_json::from_value::<Id>(name.into()).unwrap().as_str(), name);
    assert_eq!(Actor::authenticated(name, [].into()).unwrap().name(), name);
    Project::new().fails(&format!("show {name}"), 2, "unknown-job");
}

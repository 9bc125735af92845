//! Agents made with what others wrote.

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs Python with the package agent-client-protocol"]
fn an_agent_made_with_the_python_sdk_asks_and_is_reworked_in_its_session() {
    let workflow = format!(
        "{ONE_STEP}  test: {{needs: [fix], workdir: src, run: test -e turn-2, on_fail: [rework: fix]}}"
    );
    let mut project = project("", "", &workflow);
    // Python may be installed under the real home folder.
    project.env.clear();
    project.write("agent.py", include_str!("sdk_agent.py"));
    project.write("jobledger.yaml", "agents: {coder: {run: [python3, ./agent.py], allow: [edit]}}");
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"]["text"], "Wrote turn-2.");
    assert_eq!([&status["tokens"], &status["cost"]], [&json!(180), &json!(0.5)]);
    assert_eq!(
        project.json("show r.fix.2.permission-1")["inputs"],
        json!({"title": "Write", "diff": "+++ turn-2\n@@ -0,0 +1 @@\n+written\n"})
    );
}

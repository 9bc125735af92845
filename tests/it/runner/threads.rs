//! Jobs leave the runtime's blocking pool to requests.

use std::fs;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::Desk;

#[test]
fn commands_model_programs_and_blocking_functions_hold_no_thread_of_the_runtimes_pool() {
    const EACH: usize = 3;
    let wait_in = |folder: &str| {
        format!(
            "mktemp {folder}/at_work/XXXXXX >/dev/null; until [ -e {folder}/go ]; do sleep 0.02; done; echo hi"
        )
    };
    let model = json!({"provider": "command", "run": ["/bin/sh", "-c", wait_in("meeting")]});
    let desk = Desk::with_settings(&json!({"models": {"slow": model}}).to_string());
    fs::create_dir_all(desk.path("meeting/at_work")).unwrap();
    let command =
        json!({"run": wait_in("$JOBLEDGER_WORKSPACE/meeting"), "write_scope": ["meeting"]}).to_string();

    // The functions pass it only together with the request, so all of them are at work then.
    let barrier = Arc::new(Barrier::new(EACH + 1));
    let functions_barrier = barrier.clone();
    desk.runner.register_blocking("wait", move |_| {
        functions_barrier.wait();
        // A function can still use the program's runtime.
        tokio::runtime::Handle::current()
            .block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        Ok(json!({}))
    });

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build().unwrap();
    let steps = [&*command, "{prompt: Greet, files: {reply: reply.txt}}", "worker: wait"].repeat(EACH);
    let jobs = join_all(steps.into_iter().map(|step| desk.output(step, json!({}))));
    let request = async {
        while fs::read_dir(desk.path("meeting/at_work")).unwrap().count() < 2 * EACH {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::task::spawn_blocking(move || barrier.wait()).await.unwrap();
        fs::write(desk.path("meeting/go"), "").unwrap();
    };
    let both =
        async { tokio::time::timeout(Duration::from_secs(120), async { tokio::join!(jobs, request) }).await };
    let finished = runtime.block_on(both);
    runtime.shutdown_background();
    assert!(finished.is_ok(), "the jobs and the request did not all get a thread");
}

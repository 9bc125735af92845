//! The threads on which jobs block.
//!
//! They are a pool of their own, without a cap. The caller's runtime has a capped pool that requests
//! need, and a command holds its thread for as long as it runs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

use super::resources::shortage;
use crate::{Error, Result};

/// Only its blocking pool is used, which keeps idle threads for the next job. It has no driver, and so no
/// descriptor and no thread of its own.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.thread_name("job").max_blocking_threads(1 << 30);
    builder.build().expect("a runtime without drivers makes no system call that can fail")
});

/// Does blocking `work` on a job thread, where `Handle::current` is still the caller's runtime. If the
/// future is dropped, the work still runs to its end. A panic in it continues in the caller.
pub(in crate::engine) async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let runtime = Handle::current();
    let work = move || {
        let _entered = runtime.enter();
        work()
    };
    // Tokio panics if the system refuses it a first thread.
    let Ok(working) = catch_unwind(AssertUnwindSafe(|| POOL.spawn_blocking(work))) else {
        return Err(shortage("start a thread"));
    };
    working.await.map_err(|fault| match fault.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(fault) => Error::io("finish a job's work", fault),
    })
}

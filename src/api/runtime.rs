//! Lets a caller that has no runtime wait for asynchronous work.
//!
//! Most local requests are answered at their first poll, and a command must not pay for a thread that it does
//! not need. So the library's own runtime gets its thread only once something waits or goes on in the background.

use std::pin::pin;
use std::sync::{Once, OnceLock};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, Result};

static OWN_RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();

/// Does `work` on this thread, within the caller's runtime if there is one.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = Handle::try_current().or_else(|_| own_runtime())?;
    let mut work = pin!(work);
    let first_poll = {
        let _entered = runtime.enter();
        work.as_mut().now_or_never()
    };
    if let Some(Ok(own)) = OWN_RUNTIME.get()
        && (first_poll.is_none() || own.metrics().num_alive_tasks() > 0)
    {
        static THREAD: Once = Once::new();
        THREAD.call_once(|| _ = std::thread::spawn(|| own.block_on(std::future::pending::<()>())));
    }
    match first_poll {
        Some(result) => result,
        None => tokio::task::block_in_place(|| runtime.block_on(work)),
    }
}

fn own_runtime() -> Result<Handle> {
    match OWN_RUNTIME.get_or_init(|| Builder::new_current_thread().enable_all().build()) {
        Ok(runtime) => Ok(runtime.handle().clone()),
        Err(cause) => Err(Error::io("start a runtime", cause)),
    }
}

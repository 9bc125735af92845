//! A job that is a Rust function in this process. Unless it has files, it touches no disk.

use std::{
    any::Any,
    fmt,
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{
    Execution, Finished, Runner, bounded, collect::OutputFolders, failed, folder::JobFolder, offload, outage,
};
use crate::contract::{Failure, Id};
use crate::value::FileRef;

/// What a registered function is given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    pub job_id: Id,
    /// The same for a job and for those that replace it, for making side effects idempotent.
    pub key: String,
    pub inputs: Map<String, Value>,
    /// The job's fresh folder, if it has files: read the inputs there, and write the declared `files`.
    pub folder: Option<PathBuf>,
    /// Cancelled once the job is over. A blocking function cannot be interrupted, so a long one should look.
    pub stop: CancellationToken,
}

/// Why a function failed its job. Any error converts with `?`, and text with `into`.
pub type CallError = Box<dyn std::error::Error + Send + Sync>;

/// The error with which a function says that the machinery failed rather than the work. It interrupts
/// the run and costs no rework.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage(pub String);

pub(super) type Function = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Value, CallError>> + Send + Sync>;

impl Runner {
    /// Has an async function do the jobs of capabilities with `worker: NAME`. Its value is the job's
    /// output. An error or a panic fails the job, and a timeout or a cancel drops the future.
    pub fn register<F>(&self, name: &str, function: impl Fn(Call) -> F + Send + Sync + 'static) -> &Self
    where
        F: Future<Output = Result<Value, CallError>> + Send + 'static,
    {
        self.shared.functions.write().insert(name.to_owned(), Arc::new(move |call| function(call).boxed()));
        self
    }

    /// As [`Self::register`], for a function that blocks or computes for long. It gets a thread of its own.
    pub fn register_blocking(
        &self,
        name: &str,
        function: impl Fn(Call) -> Result<Value, CallError> + Send + Sync + 'static,
    ) -> &Self {
        let function = Arc::new(function);
        self.register(name, move |call| {
            let function = function.clone();
            offload(move || function(call))
                .map(|ran| ran.unwrap_or_else(|error| Err(Outage(error.to_string()).into())))
        })
    }
}

impl Execution {
    pub(super) async fn run_function(mut self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        let name = self.work.capability.worker.as_ref().unwrap_or(&self.work.capability.name);
        let function = self.executor.shared.functions.read().get(name).cloned();
        let function =
            function.ok_or_else(|| outage(format_args!("no function is registered as `{name}`")))?;
        if !self.has_files() {
            let inputs = std::mem::take(&mut self.work.contract.inputs);
            let output = self.call(&function, inputs, None, cancel).await;
            let result = output.and_then(|output| self.collect(output, &OutputFolders::default()));
            return Ok(self.close(result));
        }
        let (execution, mut folder, places) = self.prepare_offloaded().await?;
        let inputs = std::mem::take(&mut folder.inputs);
        let output = execution.call(&function, inputs, Some(folder.path().to_owned()), cancel).await;
        execution.close_offloaded(|_, _| output, folder, places).await
    }

    /// Makes the folder for work that is done in this process.
    pub(super) async fn prepare_offloaded(self) -> Result<(Self, JobFolder, OutputFolders), Failure> {
        offload(move || {
            let folder = self.prepare()?;
            let places =
                OutputFolders::new(vec![folder.path().to_owned()], self.work.capability.reports.values());
            Ok((self, folder, places))
        })
        .await?
    }

    /// Collects from that folder, and removes it. `output` gives the job's output, and may write its files.
    pub(super) async fn close_offloaded(
        mut self,
        output: impl FnOnce(&Self, &Path) -> Result<Value, Failure> + Send + 'static,
        folder: JobFolder,
        places: OutputFolders,
    ) -> Result<Finished, Failure> {
        let closing = offload(move || {
            let result = output(&self, folder.path()).and_then(|output| self.collect(output, &places));
            drop(folder);
            self.close(result)
        });
        Ok(closing.await?)
    }

    fn has_files(&self) -> bool {
        let contract = &self.work.contract;
        let capability = &self.work.capability;
        !contract.outputs.is_empty()
            || !capability.reports.is_empty()
            || capability.output.as_ref().is_some_and(|schema| schema.mentions("file"))
            || contract.inputs.values().any(|input| !FileRef::all_in(input).is_empty())
    }

    async fn call(
        &self,
        function: &Function,
        inputs: Map<String, Value>,
        folder: Option<PathBuf>,
        cancel: &CancellationToken,
    ) -> Result<Value, Failure> {
        let stop = CancellationToken::new();
        let _over = stop.clone().drop_guard();
        let call = Call {
            job_id: self.work.contract.job_id.clone(),
            key: self.work.key.clone(),
            inputs,
            folder,
            stop,
        };
        let calling = async {
            match AssertUnwindSafe(async { function(call).await }).catch_unwind().await {
                Ok(Ok(output)) => Ok(output),
                Ok(Err(error)) => Err(Failure { machinery: error.is::<Outage>(), ..failed(error) }),
                Err(panic) => Err(failed(format_args!("the function panicked: {}", panic_text(&*panic)))),
            }
        };
        bounded(self.timeout(), cancel, calling).await
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Outage {}

//! One ledger, its two servers, and the chance that drives them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::contract::{Actor, Id, Phase};
use crate::engine::{Call, Engine, Runner, Settings, Supervisor};
use crate::ledger::{Ledger, Options};
use crate::value::Time;
use crate::{Code, Error, Result};

pub(super) struct Dice {
    rng: Mutex<StdRng>,
    /// Once set, nothing more goes wrong.
    is_calm: AtomicBool,
}

pub(super) struct World {
    pub ledger: Ledger,
    pub dice: Arc<Dice>,
    servers: Mutex<[Option<Arc<Supervisor>>; 2]>,
    /// The jobs that a function or a worker has been given.
    begun: Mutex<HashSet<Id>>,
    pub violations: Mutex<Vec<String>>,
    _folder: tempfile::TempDir,
}

impl Dice {
    /// Dice that bring delays and no mishap.
    pub fn calm() -> Arc<Self> {
        Arc::new(Self { rng: Mutex::new(StdRng::seed_from_u64(0)), is_calm: AtomicBool::new(true) })
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.lock().random_range(0..bound)
    }

    pub fn millis(&self, bound: usize) -> Duration {
        Duration::from_millis(self.below(bound) as u64)
    }

    /// Whether a mishap with this chance in a hundred happens now.
    pub fn strikes(&self, percent: usize) -> bool {
        !self.is_calm() && self.below(100) < percent
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Ordering::Relaxed)
    }

    pub fn calm_down(&self) {
        self.is_calm.store(true, Ordering::Relaxed);
    }
}

impl World {
    /// A ledger whose clock is the runtime's, which is paused and so moves only when every task sleeps.
    pub fn new(seed: u64) -> Arc<Self> {
        let runtime = tokio::runtime::Handle::current();
        let began = Instant::now();
        let clock = Arc::new(move || {
            let _entered = runtime.enter();
            Time::from_micros(1_800_000_000_000_000).plus(began.elapsed())
        });
        let folder = tempfile::tempdir().unwrap();
        let options = Options { clock, ..Options::default() };
        Arc::new(Self {
            ledger: Ledger::init_with(folder.path(), &Actor::local("owner").unwrap(), options).unwrap(),
            dice: Arc::new(Dice {
                rng: Mutex::new(StdRng::seed_from_u64(seed)),
                is_calm: AtomicBool::new(false),
            }),
            servers: Mutex::default(),
            begun: Mutex::default(),
            violations: Mutex::default(),
            _folder: folder,
        })
    }

    /// Runs one of the servers, killing or stopping it now and then. Once all is calm, only the first comes back.
    pub async fn keep_server(self: Arc<Self>, number: usize) {
        while number == 0 || !self.dice.is_calm() {
            let supervisor = self.new_supervisor();
            let serving = supervisor.clone().serve(true);
            self.servers.lock()[number] = Some(supervisor.clone());
            let lifetime = if self.dice.is_calm() { Duration::MAX } else { self.dice.millis(4000) };
            if let Ok(failed) = tokio::time::timeout(lifetime, serving).await {
                failed.unwrap();
            }
            self.servers.lock()[number] = None;
            if self.dice.below(3) == 0 {
                supervisor.settings.stopping.cancel();
                // A stop that takes too long ends in a kill.
                _ = tokio::time::timeout(self.dice.millis(50), supervisor.stopped()).await;
            }
            supervisor.faults.kill.cancel();
            drop(supervisor);
            sleep(self.dice.millis(1000)).await;
        }
    }

    /// Sends a request to either server. It fails if that one is down, or dies before it has answered.
    pub async fn request<T>(&self, request: impl AsyncFnOnce(Engine) -> Result<T>) -> Result<T> {
        sleep(self.dice.millis(3)).await;
        let unreachable = || Error::new(Code::Unreachable, "the server is down");
        let supervisor = self.servers.lock()[self.dice.below(2)].clone().ok_or_else(unreachable)?;
        let kill = supervisor.faults.kill.clone();
        let engine = Engine::on(supervisor, Actor::engine_for("aiko", true));
        kill.run_until_cancelled(request(engine)).await.ok_or_else(unreachable)?
    }

    /// Whether a server has given up on the run, and would say why to anyone who asked.
    pub fn has_given_up(&self, run_id: &Id) -> bool {
        self.servers.lock().iter().flatten().any(|server| server.failure(run_id).is_some())
    }

    /// Checks that the work on a job begins only once, and only after its start is recorded.
    pub fn begin(&self, job_id: &Id) {
        if !self.begun.lock().insert(job_id.clone()) {
            self.violations.lock().push(format!("{job_id} was started twice"));
        }
        if !self.ledger.job(job_id).is_ok_and(|job| !matches!(job.status.phase, Phase::Draft | Phase::Queued))
        {
            self.violations.lock().push(format!("{job_id} was started before the ledger said so"));
        }
    }

    fn new_supervisor(self: &Arc<Self>) -> Arc<Supervisor> {
        let runner = Runner::with_host(self.ledger.clone(), super::tools::host()).unwrap();
        super::tools::register_model(self, &runner);
        let world = self.clone();
        runner.register("work", move |call: Call| {
            let world = world.clone();
            async move {
                world.begin(&call.job_id);
                sleep(world.dice.millis(600)).await;
                if world.dice.below(5) == 0 { Err("it broke".into()) } else { Ok(json!(1)) }
            }
        });
        let supervisor =
            Supervisor::new(self.ledger.clone(), runner, Settings { runs_max: 3, ..Settings::default() });
        supervisor.faults.turn_on(self.dice.clone());
        supervisor
    }
}

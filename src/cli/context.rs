//! What every command shares: the ledger, the actor and the output. Each is set up on first use.

mod interrupt;

use std::{cell::OnceCell, path::Path};

use super::{Output, inputs, stubs};
use crate::api::{Client, Endpoint, Service};
use crate::contract::Actor;
use crate::engine::{Host, check_workflow, complete_inputs, explain_sources, site_in};
use crate::ledger::{FOLDER, Ledger, is_database_url};
use crate::{Code, Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Globals {
    /// The ledger's folder, its postgres:// URL or its server's URL; by default, the nearest .jobledger at or above this folder
    #[arg(long, global = true, env = "JOBLEDGER", hide_env_values = true, value_name = "FOLDER|URL")]
    ledger: Option<String>,
    /// Who is acting; by default, JOBLEDGER_ACTOR or the login name. On a server, the token decides
    // The parser is not told of the variable, or it would also fill the `--actor` of `log` and `token`.
    #[arg(long, global = true, value_name = "NAME")]
    actor: Option<String>,
    /// Print JSON on standard output, errors included
    #[arg(long, global = true)]
    json: bool,
}

pub(super) struct Context {
    pub out: Output,
    globals: Globals,
    ledger: OnceCell<Ledger>,
}

impl Context {
    pub fn new(globals: Globals) -> Self {
        Self { out: Output::new(globals.json), globals, ledger: OnceCell::new() }
    }

    /// Who is acting on a ledger in a folder.
    pub fn actor(&self) -> Result<Actor> {
        self.globals.actor.as_deref().map_or_else(|| self.login(), Actor::local)
    }

    /// Who is acting if `--actor` does not say.
    pub fn login(&self) -> Result<Actor> {
        let set = ["JOBLEDGER_ACTOR", "USER", "LOGNAME"].into_iter().find_map(variable);
        let name = set.or_else(|| whoami::username().ok());
        Actor::local(&name.unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw())))
    }

    /// A client of the ledger, whether that is a folder, a database or a server. It never makes a ledger.
    pub fn client(&self) -> Result<Client> {
        self.client_as(|| self.actor())
    }

    /// Like [`Context::client`], with another actor if the ledger is a folder.
    pub fn client_as(&self, actor: impl FnOnce() -> Result<Actor>) -> Result<Client> {
        let Some(url) = self.url() else {
            return Ok(Client::local(Service::new(self.ledger()?.clone()), actor()?));
        };
        let token = variable("JOBLEDGER_TOKEN").ok_or_else(|| {
            Error::new(Code::Unauthenticated, "a server needs a token, and JOBLEDGER_TOKEN is not set")
        })?;
        Client::remote(Endpoint { url: url.to_owned(), token, ca: variable("JOBLEDGER_CA").map(Into::into) })
    }

    /// The server's URL, if the ledger is named by one.
    pub fn url(&self) -> Option<&str> {
        self.named().filter(|name| name.starts_with("http://") || name.starts_with("https://"))
    }

    /// The ledger itself, for a command that cannot work through a server. It never makes one.
    pub fn ledger(&self) -> Result<&Ledger> {
        self.open(|named| named.map_or_else(|| Ledger::find("."), Ledger::open))
    }

    /// Like [`Context::ledger`], but makes a ledger if none is found, unless the workflow in `file`,
    /// its `--input` options, its stubs, a lineup or the workspace is refused.
    pub fn ledger_to_run(
        &self,
        file: &Path,
        pairs: &[String],
        stub_pairs: &[String],
        lineups: &[String],
        workspace: Option<&Path>,
    ) -> Result<&Ledger> {
        match self.ledger() {
            Err(error) if error.code() == Code::NoLedger => {}
            found => return found,
        }
        workspace.map(site_in).transpose()?;
        // A database's settings lie in a folder that is named after its ledger.
        let root = Some(self.named().unwrap_or(".")).filter(|name| !is_database_url(name));
        let host = root
            .map(|root| Host::load(root.trim_end_matches('/').trim_end_matches(FOLDER).as_ref()))
            .transpose()?;
        let models = host.as_ref().map(Host::models).transpose()?;
        for (models, name) in models.iter().flat_map(|models| lineups.iter().map(move |name| (models, name)))
        {
            models.ladders(Some(name))?;
        }
        // A pipe can be read only once.
        let is_pipe = file == "-" || file.exists() && !file.is_file() && !file.is_dir();
        if !is_pipe {
            let workflow = check_workflow(file, None)?.into_result()?;
            let given = inputs::of_run(pairs, &workflow, Some(file), None)?;
            // A new ledger has no earlier runs.
            let left_out = workflow.input_sources.keys().filter(|name| !given.contains_key(*name));
            let sources = left_out.map(|name| (name.clone(), Vec::new())).collect();
            complete_inputs(&workflow, given).map_err(|error| explain_sources(error, &sources))?;
            let stubs = stubs::read(stub_pairs, &workflow, None)?;
            if let Some(models) = models
                && lineups.is_empty()
            {
                models.lineup_beside(&stubs, &workflow, None)?;
            }
        }
        self.init()
    }

    /// Whether there is a ledger where [`Context::init`] would make one.
    pub fn has_ledger(&self) -> bool {
        Ledger::open(self.named().unwrap_or(".")).is_ok()
    }

    /// Makes a ledger in the named place or the current folder, whatever lies above it.
    pub fn init(&self) -> Result<&Ledger> {
        self.open(|named| Ledger::init(named.unwrap_or(Path::new(".")), &self.actor()?))
    }

    /// The folder that `--ledger` or `JOBLEDGER` names. A database has none.
    pub fn folder(&self) -> Result<Option<&Path>> {
        match self.named() {
            Some(name) if is_database_url(name) => Ok(None),
            Some(name) if name.contains("://") => Err(Error::new(
                Code::BadInput,
                "this command needs the ledger's folder or database, not that URL",
            )
            .with_hint("run it where the folder is, or name a database as postgres://USER@HOST/DATABASE")),
            named => Ok(named.map(Path::new)),
        }
    }

    /// Runs asynchronous work to its end. A command that has none starts no runtime.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = tokio::runtime::Runtime::new().map_err(|cause| Error::io("start threads", cause))?;
        let result = runtime.block_on(work);
        // A read of standard input may never return.
        runtime.shutdown_background();
        result
    }

    /// The `--ledger` that the user's next command needs, without any password.
    pub fn ledger_option(&self) -> Option<&str> {
        match self.named().filter(|name| variable("JOBLEDGER").as_deref() != Some(name))? {
            name if is_database_url(name) => self.ledger().ok()?.database(),
            name => Some(name),
        }
    }

    /// What `--ledger` or `JOBLEDGER` says.
    fn named(&self) -> Option<&str> {
        self.globals.ledger.as_deref().filter(|name| !name.is_empty())
    }

    fn open(&self, open: impl FnOnce(Option<&Path>) -> Result<Ledger>) -> Result<&Ledger> {
        if let Some(ledger) = self.ledger.get() {
            return Ok(ledger);
        }
        let ledger = open(self.folder()?.or(self.named().map(Path::new)))?;
        Ok(self.ledger.get_or_init(|| ledger))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

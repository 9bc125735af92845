//! Opening a ledger in PostgreSQL, and the folder that each machine keeps for it.
//!
//! That folder is `~/.local/state/jobledger/LEDGER_ID`, and is laid out like one that holds a ledger,
//! less the record. So settings are found, and steps are kept out, by the same rules.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

use super::log::{Mark, Reader, damaged};
use super::replica::Database;
use super::store::postgres::{Address, Opening, Postgres};
use super::store::{ReadLog, database_url::is_database_url, failed};
use super::{Commit, FOLDER, Ledger, Options, TempFolder, TempKind, last_ack};
use crate::contract::{Actor, Content};
use crate::{Error, Result};

/// The database that `location` names, if it is not a folder.
pub(super) fn address(location: &Path) -> Result<Option<Address>> {
    location.to_str().filter(|name| is_database_url(name)).map(Address::parse).transpose()
}

pub(super) fn init(address: &Address, actor: &Actor, options: Options) -> Result<Ledger> {
    let store = Arc::new(Postgres::open(address, Opening::ExistingOrNew, options.patience)?);
    if store.end()? == 0 {
        // The first commit chooses the id after which the lasting folder is named.
        in_passing(store.clone(), options.clone(), |ledger| ledger.commit(Commit::new(actor)))?;
    }
    settle(store, address, options)
}

pub(super) fn open(address: &Address, options: Options) -> Result<Ledger> {
    settle(Arc::new(Postgres::open(address, Opening::Existing, options.patience)?), address, options)
}

/// Makes a ledger that nobody can open until `fill` has succeeded on it.
pub(super) fn create_filled<T>(
    address: &Address,
    options: Options,
    fill: impl FnOnce(Ledger) -> Result<T>,
) -> Result<T> {
    let store = Arc::new(Postgres::open(address, Opening::Draft, options.patience)?);
    let filled = in_passing(store.clone(), options, fill).inspect_err(|_| _ = store.discard())?;
    store.publish()?;
    Ok(filled)
}

/// Uses a store through a handle that leaves nothing on this machine.
fn in_passing<T>(
    store: Arc<Postgres>,
    options: Options,
    work: impl FnOnce(Ledger) -> Result<T>,
) -> Result<T> {
    let scratch =
        TempFolder::new(TempKind::Other).map_err(|cause| Error::io("make a temporary folder", cause))?;
    let folder = scratch.path().join(FOLDER);
    make_private(&folder)?;
    work(Ledger::on(store, folder, options)?)
}

fn settle(store: Arc<Postgres>, address: &Address, options: Options) -> Result<Ledger> {
    let state = options.state_folder.clone().or_else(usual_state_folder);
    let state = state.ok_or_else(|| Error::io("find a folder for the index", "there is no home folder"));
    let folder = state.map_err(with_state_hint)?.join(ledger_id(&store)?.to_string()).join(FOLDER);
    let identity = store.identity().hex().as_str()[..16].to_owned();
    let index = folder.join("index").join(&identity);
    make_private(&index).map_err(with_state_hint)?;
    let last_ack = folder.join(format!("{}-{identity}", last_ack::FILE));
    let database = Database { url: address.to_string(), index, last_ack };
    Ledger::new(store, folder, Some(database), options)
}

/// It is parsed, because it becomes part of a path.
fn ledger_id(store: &Postgres) -> Result<uuid::Uuid> {
    /// Room for the first line, so that no more is fetched.
    const FIRST_BYTES: u64 = 8 << 10;
    let first = Reader::new(store, Mark::default(), FIRST_BYTES).next_event()?;
    match &first.ok_or_else(|| store.no_ledger())?.event.content {
        Content::Ledger { ledger_id, .. } => ledger_id.parse().map_err(|cause| damaged(1, cause)),
        _ => Err(damaged(1, "it should name the ledger")),
    }
}

fn usual_state_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("jobledger"))
}

fn make_private(folder: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed("create", folder))
}

fn with_state_hint(error: Error) -> Error {
    error.with_hint("set XDG_STATE_HOME to a folder that this user can write")
}

//! Stands in for `database.rs` in a build without the feature `postgres`.

use std::fmt;
use std::path::Path;

use super::store::database_url::is_database_url;
use super::{Ledger, Options};
use crate::contract::Actor;
use crate::{Code, Error, Result};

/// There is never one, so the functions that take it cannot be called.
pub(super) enum Address {}

/// Refuses a database. The URL may hold a password, so it is not quoted.
pub(super) fn address(location: &Path) -> Result<Option<Address>> {
    if !location.to_str().is_some_and(is_database_url) {
        return Ok(None);
    }
    Err(Error::new(Code::BadInput, "this program was built without PostgreSQL")
        .with_hint("turn on jobledger's feature `postgres` in Cargo.toml, or name a folder"))
}

pub(super) fn init(address: &Address, _: &Actor, _: Options) -> Result<Ledger> {
    match *address {}
}

pub(super) fn open(address: &Address, _: Options) -> Result<Ledger> {
    match *address {}
}

pub(super) fn create_filled<T>(
    address: &Address,
    _: Options,
    _: impl FnOnce(Ledger) -> Result<T>,
) -> Result<T> {
    match *address {}
}

impl fmt::Display for Address {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

//! Making, finding and dropping the tables of one ledger.

use super::connection::{Connection, SqlError};
use super::pool::Pool;
use crate::ledger::store::no_ledger;
use crate::{Code, Error, Result};

/// The version of tables.sql.
const LAYOUT: i32 = 1;
/// The advisory lock under which tables are made, so that racing `init`s all succeed.
const CREATION_KEY: i64 = i64::from_be_bytes(*b"jobledgr");
const DROP: &str = "DROP VIEW events; DROP TABLE head, log, artifacts, drivers; DROP TABLE IF EXISTS live";

/// What the caller wants of a schema.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ledger) enum Opening {
    Existing,
    ExistingOrNew,
    /// New tables that nobody else can open until they are published. An unfinished draft is replaced.
    Draft,
}

struct Schema {
    layout: i32,
    instance: i64,
    is_draft: bool,
}

/// Returns the instance of the tables.
pub(super) fn open(pool: &Pool, opening: Opening) -> Result<i64> {
    let address = &pool.address;
    let new_instance = rand::random();
    let head = match opening {
        Opening::Existing => pool.retry(|| pool.once(find)).map_err(|error| pool.error(error))?,
        _ => pool.transact(|connection| ensure(connection, &address.schema, new_instance, opening))?,
    };
    let taken =
        |message| Err(Error::new(Code::AlreadyExists, message).with_hint("name another with ?schema=NAME"));
    match head {
        None => Err(no_ledger(&pool.address)),
        Some(Schema { layout, .. }) if layout != LAYOUT => Err(Error::new(
            Code::UnknownFormat,
            format!("the tables at {address} have layout {layout}, and this build reads {LAYOUT}"),
        )),
        Some(Schema { instance, .. }) if instance == new_instance => Ok(instance),
        Some(Schema { is_draft: true, .. }) => taken(format!("a backup into {address} has not finished")),
        Some(_) if opening == Opening::Draft => taken(format!("there is already a ledger at {address}")),
        Some(Schema { instance, .. }) => Ok(instance),
    }
}

pub(super) fn publish(pool: &Pool, instance: i64) -> Result<()> {
    let rows =
        pool.query("UPDATE head SET is_draft = false WHERE instance = $1 RETURNING 1", &[&instance])?;
    if rows.is_empty() { Err(replaced(pool)) } else { Ok(()) }
}

pub(super) fn discard(pool: &Pool, instance: i64) -> Result<()> {
    pool.transact(|connection| {
        connection.query("SELECT pg_advisory_xact_lock($1)", &[&CREATION_KEY])?;
        let is_ours = find(connection)?.is_some_and(|head| head.is_draft && head.instance == instance);
        if is_ours { connection.run(DROP) } else { Ok(()) }
    })
}

/// Makes the table of live output, within a transaction. It holds no record, so it is no part of the layout,
/// and a ledger that lacks it gains it when a job first has output.
pub(super) fn add_live(connection: &mut Connection) -> Result<(), SqlError> {
    connection.query("SELECT pg_advisory_xact_lock($1)", &[&CREATION_KEY])?;
    connection.run("CREATE UNLOGGED TABLE IF NOT EXISTS live (name text PRIMARY KEY, bytes bytea NOT NULL)")
}

pub(super) fn replaced(pool: &Pool) -> Error {
    Error::new(Code::LostEvents, format!("another ledger has taken the place of the one at {}", pool.address))
        .with_hint("restart this process to use the new one")
}

fn ensure(
    connection: &mut Connection,
    schema: &str,
    instance: i64,
    opening: Opening,
) -> Result<Option<Schema>, SqlError> {
    connection.query("SELECT pg_advisory_xact_lock($1)", &[&CREATION_KEY])?;
    match find(connection)? {
        Some(head) if head.is_draft && opening == Opening::Draft => connection.run(DROP)?,
        Some(head) => return Ok(Some(head)),
        None => {}
    }
    // `IF NOT EXISTS` would need the right to make schemas even where there is one.
    if connection.query("SELECT FROM pg_namespace WHERE nspname = $1::text", &[&schema])?.is_empty() {
        connection.run(&format!("CREATE SCHEMA \"{schema}\""))?;
    }
    connection.run(include_str!("tables.sql"))?;
    add_live(connection)?;
    let is_draft = opening == Opening::Draft;
    connection.query("INSERT INTO head VALUES ($1, $2, $3)", &[&LAYOUT, &instance, &is_draft])?;
    Ok(Some(Schema { layout: LAYOUT, instance, is_draft }))
}

fn find(connection: &mut Connection) -> Result<Option<Schema>, SqlError> {
    // The catalogue is read as a table, since its caches may not have heard of a racing `init`.
    let listed = "SELECT FROM pg_tables WHERE tablename = 'head'
                  AND schemaname = btrim(current_setting('search_path'), '\"')";
    if connection.query(listed, &[])?.is_empty() {
        return Ok(None);
    }
    let rows = connection.query("SELECT layout, instance, is_draft FROM head", &[])?;
    let read = |row: &tokio_postgres::Row| {
        Ok(Schema { layout: row.try_get(0)?, instance: row.try_get(1)?, is_draft: row.try_get(2)? })
    };
    rows.first().map(read).transpose()
}

//! Checked appends through one server and three on PostgreSQL, beside plain inserts into the same database.

use std::time::Instant;

use futures_util::future::try_join_all;
use tokio_postgres::{Client, NoTls};

use crate::Outcome;
use crate::appends::new_ledger;
use crate::load::{self, Load};
use crate::options::{load_time, rounds};
use crate::report::{medians, row};
use crate::served::Served;

/// A URL with no `schema`, of a database that takes 100 connections without TLS.
const VARIABLE: &str = "JOBLEDGER_BENCH_DATABASE";
const CLIENTS: usize = 64;
const SECONDS: u64 = 3;

pub fn measure() -> Outcome {
    let url = std::env::var(VARIABLE).map_err(|_| format!("set {VARIABLE} to a postgres:// URL"))?;
    let [plain, one, one_p99, three, three_p99] = medians(rounds(), || {
        let plain = in_new_schema(&url, |schema| block_on(inserts(&url, schema)))?;
        let [one, three] = [1, 3].map(|servers| in_new_schema(&url, |schema| appends(&url, schema, servers)));
        let (one, three) = (one?, three?);
        Ok([plain, one.per_second, one.p99_ms, three.per_second, three.p99_ms])
    })?;
    row("plain single-row inserts, 64 clients", plain, "/s");
    for (what, per_second, p99_ms) in [("one server", one, one_p99), ("three servers", three, three_p99)] {
        row(&format!("{what}, 64 clients"), per_second, "/s");
        row(&format!("{what}, of the plain inserts"), 100.0 * per_second / plain, "%");
        row(&format!("{what}, p99"), p99_ms, "ms");
    }
    Ok(())
}

fn appends(url: &str, schema: &str, servers: usize) -> Outcome<Load> {
    let url = format!("{url}{}schema={schema}", if url.contains('?') { '&' } else { '?' });
    let own_folder = new_ledger(url.as_ref())?.0.root().to_owned();
    let servers = (0..servers).map(|_| Served::start(&url)).collect::<Outcome<Vec<_>>>()?;
    let load = load::appends(&servers.iter().collect::<Vec<_>>(), CLIENTS, 1, load_time(SECONDS));
    drop(servers);
    std::fs::remove_dir_all(own_folder)?;
    load
}

/// Each client has its own connection and prepared statement, and waits for each commit.
async fn inserts(url: &str, schema: &str) -> Outcome<f64> {
    let table = format!("CREATE TABLE {schema}.plain (id bigserial PRIMARY KEY, body text NOT NULL)");
    connect(url).await?.batch_execute(&table).await?;
    let (insert, body) = (format!("INSERT INTO {schema}.plain (body) VALUES ($1)"), "x".repeat(300));
    let clients = try_join_all((0..CLIENTS).map(async |_| -> Outcome<_> {
        let client = connect(url).await?;
        client.batch_execute("SET synchronous_commit = on").await?;
        Ok((client.prepare(&insert).await?, client))
    }));
    let (clients, start) = (clients.await?, Instant::now());
    let counts = try_join_all(clients.iter().map(async |(insert, client)| -> Outcome<u64> {
        let mut count = 0;
        while start.elapsed() < load_time(SECONDS) {
            count += client.execute(insert, &[&body]).await?;
        }
        Ok(count)
    }));
    Ok(counts.await?.iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64())
}

fn in_new_schema<T>(url: &str, work: impl FnOnce(&str) -> Outcome<T>) -> Outcome<T> {
    let schema = format!("jobledger_bench_{:x}", rand::random::<u64>());
    let run = |sql: String| block_on(async { Ok(connect(url).await?.batch_execute(&sql).await?) });
    run(format!("CREATE SCHEMA {schema}"))?;
    let result = work(&schema);
    run(format!("DROP SCHEMA {schema} CASCADE")).and(result)
}

async fn connect(url: &str) -> Outcome<Client> {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(socket);
    Ok(client)
}

fn block_on<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

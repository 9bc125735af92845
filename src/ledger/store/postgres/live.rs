//! Live output, in a table that the database neither logs nor replicates.

use tokio_postgres::{Row, error::SqlState};

use super::Postgres;
use super::connection::Parameters;
use super::tables;
use crate::Result;
use crate::ledger::store::LiveParts;

impl Postgres {
    /// Runs a statement on the table `live`. `None` if the ledger was made before there was such a table.
    fn query_live(&self, sql: &'static str, parameters: Parameters) -> Result<Option<Vec<Row>>> {
        self.pool().query_unless(&SqlState::UNDEFINED_TABLE, sql, parameters)
    }
}

impl LiveParts for Postgres {
    fn write_live(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let upsert = "INSERT INTO live VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET bytes = $2";
        if self.query_live(upsert, &[&name, &bytes])?.is_none() {
            self.pool().transact(tables::add_live)?;
            self.pool().query(upsert, &[&name, &bytes])?;
        }
        Ok(())
    }

    fn read_live(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let rows = self.query_live("SELECT bytes FROM live WHERE name = $1", &[&name])?;
        Ok(rows.unwrap_or_default().first().map(|row| row.get(0)))
    }

    fn live_names(&self) -> Result<Vec<String>> {
        let rows = self.query_live("SELECT name FROM live", &[])?;
        Ok(rows.unwrap_or_default().iter().map(|row| row.get(0)).collect())
    }

    fn remove_live(&self, name: &str) -> Result<()> {
        self.query_live("DELETE FROM live WHERE name = $1", &[&name]).map(drop)
    }
}

//! Postgres: all of Muster's SQL and its migrations.
//!
//! Each operation is one statement over a set of rows, guarded by their state, so it needs no open transaction and
//! may be repeated. Tables here swing between empty and millions of rows faster than statistics follow, so statements
//! are written to have one good plan: rows are found with `id = ANY($keys)` or a lateral lookup, never by joining a
//! list. With the keys sorted, `width_bucket(id, $keys)` is a binary search for a row's place in the other arrays.

pub mod access;
pub mod audit;
pub mod backup;
pub mod batches;
pub mod catalogue;
pub mod census;
pub mod changes;
pub mod contacts;
pub mod credit;
pub mod deliveries;
mod error;
pub mod exports;
pub mod facts;
pub mod files;
pub mod hosts;
pub mod imports;
pub mod jobs;
pub mod lanes;
pub mod loading;
pub mod news;
mod outages;
pub mod outputs;
pub mod passes;
mod pool;
pub mod preferences;
pub mod profiles;
pub mod purge;
pub mod queues;
pub mod rankings;
pub mod remote;
pub mod retirement;
mod schema;
pub mod sticky;
pub mod stragglers;
mod tallies;
pub mod targets;
pub mod tasks;
mod tidying;
pub mod transitions;
pub mod trickles;
pub mod volunteers;

pub use error::{Error, Result};
pub use schema::Tables;
use sqlx::{
    FromRow, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};

#[derive(Clone)]
pub struct Store {
    pools: std::sync::Arc<pool::Pools>,
}

type Statement<'q, Row> = QueryAs<'q, Postgres, Row, PgArguments>;

impl Store {
    async fn optional<Row>(&self, statement: Statement<'_, Row>) -> Result<Option<Row>>
    where
        Row: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        Ok(self.all(statement).await?.pop())
    }

    async fn one<Row>(&self, statement: Statement<'_, Row>) -> Result<Row>
    where
        Row: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        Ok(self.optional(statement).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    async fn column<T>(&self, statement: Statement<'_, (T,)>) -> Result<Vec<T>>
    where
        (T,): for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        Ok(self.all(statement).await?.into_iter().map(|(value,)| value).collect())
    }

    /// For an acknowledgement that rests on rows which another call wrote. After a restart they can be visible and not
    /// yet on the synchronous standby, and only a transaction that writes waits for that.
    pub async fn await_standby(&self) -> Result<()> {
        self.execute(sqlx::query_as("SELECT pg_logical_emit_message(true, 'muster', '')")).await
    }

    async fn execute(&self, statement: Statement<'_, ()>) -> Result<()> {
        self.all(statement).await.map(drop)
    }
}

/// A stretch of a list that is ordered by id.
#[derive(Debug, Clone, Copy)]
pub struct Page {
    /// The last id of the page before.
    pub after: Option<i64>,
    pub limit: i64,
}

/// One field of each row, as an array parameter.
fn each<'a, Row, T>(rows: &'a [Row], field: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

fn digest(packed: &[u8]) -> Result<muster_model::Digest> {
    muster_model::Digest::unpack(packed)
        .next()
        .ok_or_else(|| sqlx::Error::Decode("a digest is cut short".into()).into())
}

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
pub mod changes;
pub mod contacts;
pub mod credit;
pub mod deliveries;
mod error;
pub mod facts;
pub mod files;
pub mod hosts;
pub mod jobs;
pub mod lanes;
pub mod loading;
pub mod outputs;
pub mod preferences;
pub mod purge;
pub mod queues;
pub mod retirement;
mod schema;
pub mod sticky;
pub mod stragglers;
mod tallies;
pub mod targets;
mod tidying;
pub mod transitions;
pub mod trickles;
pub mod volunteers;

use std::time::Duration;

pub use error::{Error, Result};
use sqlx::{
    ConnectOptions, Executor, FromRow, PgPool, Postgres,
    postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow},
    query::QueryAs,
};

/// Plans each statement once, and always as index lookups in nested loops.
const SESSION_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off; \
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off; \
    SET enable_hashagg = off; SET max_parallel_workers_per_gather = 0";

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
}

type Statement<'q, Row> = QueryAs<'q, Postgres, Row, PgArguments>;

impl Store {
    /// Connections are made as they are needed, so a service can start before its database. No statement runs until
    /// that has been migrated.
    pub fn new(url: &str, max_connections: u32) -> Result<Self> {
        Self::connect(url, max_connections, true)
    }

    /// For migrations and backups, which take the tables as they find them.
    pub fn for_upkeep(url: &str) -> Result<Self> {
        Self::connect(url, 2, false)
    }

    fn connect(url: &str, max_connections: u32, waits: bool) -> Result<Self> {
        let options = url.parse::<PgConnectOptions>()?.disable_statement_logging();
        let pool = PgPoolOptions::new()
            .max_connections(max_connections)
            .acquire_timeout(Duration::from_secs(5))
            .test_before_acquire(false)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if waits {
                        schema::wait_until_current(connection).await?;
                    }
                    connection.execute(SESSION_SETTINGS).await.map(drop)
                })
            })
            .connect_lazy_with(options);
        Ok(Self { pool })
    }

    async fn all<Row>(&self, statement: Statement<'_, Row>) -> Result<Vec<Row>>
    where
        Row: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        Ok(statement.fetch_all(&self.pool).await?)
    }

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

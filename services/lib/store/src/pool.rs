//! Connections to Postgres, and getting past those that have gone bad.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sqlx::{
    ConnectOptions, Executor, FromRow, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions, PgRow},
};

use crate::{Error, Result, Statement, Store, schema};

/// A server that vanishes closes no connection, and the driver would wait for it for ever.
const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Only the pool retires old connections.
const MAX_WARM_TIME: Duration = Duration::from_secs(60);

/// Plans each statement once, and always as index lookups in nested loops. Commits are durable whatever the server's default.
const SESSION_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off; \
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off; \
    SET enable_hashagg = off; SET max_parallel_workers_per_gather = 0; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// A service that is frozen or cut off gives up its locks.
const SERVICE_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '5s'; SET client_connection_check_interval = '2s'";

pub(crate) struct Pools {
    pub server: PgConnectOptions,
    options: PgPoolOptions,
    current: Mutex<Arc<Connections>>,
}

/// The pool hands its connections out in turn, and pings each that comes back. So the last few to be used are kept
/// from it: a statement then takes one round trip, to a backend that is still in the CPU's caches.
struct Connections {
    pool: PgPool,
    /// Each with when it left the pool.
    warm: Mutex<Vec<(PoolConnection<Postgres>, Instant)>>,
}

impl Connections {
    fn open(options: &PgPoolOptions, server: &PgConnectOptions) -> Arc<Self> {
        Arc::new(Self { pool: options.clone().connect_lazy_with(server.clone()), warm: Mutex::default() })
    }

    async fn take(&self) -> Result<(PoolConnection<Postgres>, Instant)> {
        let warm = self.warm.lock().expect("no holder panics").pop();
        Ok(match warm {
            Some(warm) => warm,
            None => (self.pool.acquire().await?, Instant::now()),
        })
    }

    /// Transactions go to the pool, so it keeps at least half, and gets this one if somebody may be waiting.
    fn keep(&self, used: (PoolConnection<Postgres>, Instant)) {
        let most = self.pool.options().get_max_connections();
        let mut warm = self.warm.lock().expect("no holder panics");
        if warm.len() < most as usize / 2 && (self.pool.size() < most || self.pool.num_idle() > 0) {
            warm.push(used);
        }
        warm.retain(|(_, taken)| taken.elapsed() < MAX_WARM_TIME);
    }
}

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

    fn connect(url: &str, max_connections: u32, is_service: bool) -> Result<Self> {
        let server = url.parse::<PgConnectOptions>()?.disable_statement_logging();
        let options = PgPoolOptions::new()
            .max_connections(max_connections)
            .acquire_timeout(CONNECT_TIMEOUT)
            .test_before_acquire(false)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if is_service {
                        schema::wait_until_current(connection).await?;
                        connection.execute(SERVICE_SETTINGS).await?;
                    }
                    connection.execute(SESSION_SETTINGS).await.map(drop)
                })
            });
        let current = Mutex::new(Connections::open(&options, &server));
        Ok(Self { pools: Arc::new(Pools { server, options, current }) })
    }

    fn connections(&self) -> Arc<Connections> {
        self.pools.current.lock().expect("no holder panics").clone()
    }

    pub(crate) fn pool(&self) -> PgPool {
        self.connections().pool.clone()
    }

    /// Runs a statement in a transaction of its own.
    pub(crate) async fn all<Row>(&self, statement: Statement<'_, Row>) -> Result<Vec<Row>>
    where
        Row: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        self.bounded(async {
            let connections = self.connections();
            let mut used = connections.take().await?;
            let rows = statement.fetch_all(&mut *used.0).await?;
            connections.keep(used);
            Ok(rows)
        })
        .await
    }

    /// Gives up on `work` after a while. If its connection is lost, hangs or leads to a demoted server, the others are
    /// most likely no better, so all are replaced.
    pub(crate) async fn bounded<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let used = self.connections();
        let silent = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into());
        let outcome = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(silent);
        if outcome.as_ref().is_err_and(Error::spoils_connections) {
            let mut current = self.pools.current.lock().expect("no holder panics");
            if Arc::ptr_eq(&current, &used) {
                *current = Connections::open(&self.pools.options, &self.pools.server);
            }
        }
        outcome
    }
}

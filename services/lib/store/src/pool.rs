//! Connections to Postgres, and getting past those that have gone bad.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Executor, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::{Error, Result, Store, schema};

/// A server that vanishes closes no connection, and the driver would wait for it for ever.
const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
    current: Mutex<Arc<PgPool>>,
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
        let current = Mutex::new(Arc::new(options.clone().connect_lazy_with(server.clone())));
        Ok(Self { pools: Arc::new(Pools { server, options, current }) })
    }

    pub(crate) fn pool(&self) -> PgPool {
        PgPool::clone(&self.pools.current.lock().expect("no holder panics"))
    }

    /// Gives up on `work` after a while. If its connection is lost, hangs or leads to a demoted server, the others are
    /// most likely no better, so all are replaced.
    pub(crate) async fn bounded<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let used = self.pools.current.lock().expect("no holder panics").clone();
        let silent = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into());
        let outcome = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(silent);
        if outcome.as_ref().is_err_and(Error::spoils_connections) {
            let mut current = self.pools.current.lock().expect("no holder panics");
            if Arc::ptr_eq(&current, &used) {
                *current = Arc::new(self.pools.options.clone().connect_lazy_with(self.pools.server.clone()));
            }
        }
        outcome
    }
}

//! The version of the tables. A migration must leave them fit for the release before, which runs on during an upgrade.

use std::{cmp::Ordering, time::Duration};

use sqlx::{Connection, PgConnection, migrate::Migrator, query_scalar};

use crate::{Result, Store, pool::CONNECT_TIMEOUT};

pub(crate) static MIGRATIONS: Migrator = sqlx::migrate!();

pub(crate) fn latest() -> i64 {
    MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or_default()
}

/// `None` unless the database holds a project.
pub(crate) async fn version(connection: &mut PgConnection) -> sqlx::Result<Option<i64>> {
    if !query_scalar("SELECT to_regclass('project') IS NOT NULL").fetch_one(&mut *connection).await? {
        return Ok(None);
    }
    query_scalar("SELECT max(version) FROM _sqlx_migrations, project WHERE success").fetch_one(connection).await
}

/// How a database's tables stand to this release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tables {
    /// There is no project.
    Missing,
    Older,
    Current,
    /// A later release has migrated them, and left them fit for this one.
    Newer,
    TooNew {
        format: i64,
        known: i64,
    },
}

async fn tables(connection: &mut PgConnection) -> sqlx::Result<Tables> {
    let (Some(format), known) = (version(connection).await?, latest()) else { return Ok(Tables::Missing) };
    let oldest_reader: i64 = query_scalar("SELECT oldest_reader FROM project").fetch_one(connection).await?;
    Ok(match format.cmp(&known) {
        Ordering::Less => Tables::Older,
        Ordering::Equal => Tables::Current,
        Ordering::Greater if oldest_reader <= known => Tables::Newer,
        Ordering::Greater => Tables::TooNew { format, known },
    })
}

impl Tables {
    pub fn are_usable(self) -> bool {
        matches!(self, Self::Current | Self::Newer)
    }
}

/// The pool gives up on this after its usual time.
pub(crate) async fn wait_until_current(connection: &mut PgConnection) -> sqlx::Result<()> {
    while !tables(connection).await?.are_usable() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

impl Store {
    pub async fn migrate(&self) -> Result<()> {
        Ok(MIGRATIONS.run(&self.pool()).await.map_err(sqlx::Error::from)?)
    }

    /// Does without the pool, which would hide why it cannot connect.
    pub async fn tables(&self) -> Result<Tables> {
        let read = async {
            let mut connection = PgConnection::connect_with(&self.pools.server).await?;
            let found = tables(&mut connection).await?;
            connection.close().await.map(|()| found)
        };
        Ok(tokio::time::timeout(CONNECT_TIMEOUT, read).await.map_err(|silence| sqlx::Error::Io(silence.into()))??)
    }
}

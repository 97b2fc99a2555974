//! The version of the tables. A migration must leave them fit for the release before, which runs on during an upgrade.

use std::time::Duration;

use sqlx::{PgConnection, migrate::Migrator, query_scalar};

use crate::{Result, Store};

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

/// The pool gives up on this after its usual time.
pub(crate) async fn wait_until_current(connection: &mut PgConnection) -> sqlx::Result<()> {
    while version(connection).await? < Some(latest()) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

impl Store {
    pub async fn migrate(&self) -> Result<()> {
        Ok(MIGRATIONS.run(&self.pool).await.map_err(sqlx::Error::from)?)
    }

    pub async fn ping(&self) -> Result<()> {
        self.execute(sqlx::query_as("SELECT")).await
    }

    pub async fn has_project(&self) -> Result<bool> {
        Ok(version(&mut *self.pool.acquire().await?).await?.is_some())
    }
}

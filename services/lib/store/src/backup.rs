//! Copies every table out of one snapshot, and into an empty database.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use muster_model::Digest;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Postgres, Transaction, query, query_as, query_scalar};
use tokio::io::AsyncRead;

use crate::{Result, Store, audit, schema};

/// Submitters may remember batches that were made after the backup. Their ids must not come to mean others.
const SKIPPED_BATCH_IDS: i64 = 100_000;

/// All but the rows.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Outline {
    pub schema: i64,
    pub master_url: String,
    pub sequences: BTreeMap<String, i64>,
}

/// While one is open, the janitor deletes no file.
pub struct Dump {
    connection: PgConnection,
    pub outline: Outline,
    pub tables: Vec<String>,
    /// Each with its key, if it is an output.
    pub large_files: Vec<(Digest, Option<String>)>,
    /// The public half, once a version has been published.
    pub code_sign_key: Option<String>,
}

/// Nothing of it is seen until it is finished.
pub struct Load {
    transaction: Transaction<'static, Postgres>,
    /// Each comes after those that it refers to.
    pub tables: Vec<String>,
}

/// As quoted names, in the order of their making.
async fn tables(connection: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT quote_ident(relname) FROM pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace
        AND relname <> '_sqlx_migrations' AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e') ORDER BY oid";
    query_scalar(sql).fetch_all(connection).await
}

impl Store {
    /// To be asked after the rows of files have gone, and before the files do: a later snapshot cannot need them.
    pub async fn is_being_backed_up(&self) -> Result<bool> {
        Ok(self.one::<(bool,)>(query_as("SELECT NOT pg_try_advisory_xact_lock_shared(2, 0)")).await?.0)
    }

    /// Waits for any other. `None` if the database holds no project.
    pub async fn dump(&self) -> Result<Option<Dump>> {
        let mut connection = self.pool().acquire().await?.detach();
        connection.execute("RESET ALL; SET statement_timeout = 0; SET idle_session_timeout = 0; SET DateStyle = ISO; SELECT pg_advisory_lock(2, 0)").await?;
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let Some(schema) = schema::version(&mut connection).await? else { return Ok(None) };
        let (master_url, code_sign_key) = query_as("SELECT master_url, code_sign_keys -> -1 ->> 'text' FROM project")
            .fetch_one(&mut connection)
            .await?;
        let sql = "SELECT sequencename::text, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value IS NOT NULL";
        let sequences = BTreeMap::from_iter(query_as::<_, (String, i64)>(sql).fetch_all(&mut connection).await?);
        let (tables, large_files) = (tables(&mut connection).await?, audit::large_files(&mut connection).await?);
        Ok(Some(Dump {
            connection,
            outline: Outline { schema, master_url, sequences },
            tables,
            large_files,
            code_sign_key,
        }))
    }

    /// Makes the tables as they were at the backup. The caller has seen that there is no project.
    pub async fn load(&self, outline: &Outline, known: impl Fn(&str) -> bool) -> Result<Load> {
        schema::MIGRATIONS.run_to(outline.schema, &self.pool()).await.map_err(sqlx::Error::from)?;
        let mut transaction = self.pool().begin().await?;
        let mut tables = tables(&mut transaction).await?;
        tables.retain(|table| known(table));
        transaction
            .execute(AssertSqlSafe(format!("SET LOCAL statement_timeout = 0; TRUNCATE {}", tables.join(", "))))
            .await?;
        let sql = "SELECT setval(to_regclass(quote_ident($1)), $2 + CASE WHEN $1 = 'batch_id_seq' THEN $3 ELSE 0 END)";
        for (name, last) in &outline.sequences {
            query(sql).bind(name).bind(last).bind(SKIPPED_BATCH_IDS).execute(&mut *transaction).await?;
        }
        Ok(Load { transaction, tables })
    }
}

impl Outline {
    pub fn is_from_a_later_release(&self) -> bool {
        self.schema > schema::latest()
    }
}

impl Dump {
    /// In the text format of `COPY`.
    pub async fn rows(&mut self, table: &str) -> Result<impl Stream<Item = std::io::Result<Bytes>>> {
        Ok(self.connection.copy_out_raw(&format!("COPY {table} TO STDOUT")).await?.map_err(std::io::Error::other))
    }

    /// An open snapshot would hold up Postgres's cleaning while the files are copied.
    pub async fn end_snapshot(&mut self) -> Result<()> {
        Ok(self.connection.execute("COMMIT").await.map(drop)?)
    }

    /// Fails if the connection, and so the hold on files, was lost.
    pub async fn finish(mut self) -> Result<Outline> {
        self.connection.ping().await?;
        Ok(self.outline)
    }
}

impl Load {
    pub async fn fill(&mut self, table: &str, rows: impl AsyncRead + Unpin) -> Result<()> {
        let mut copy = self.transaction.copy_in_raw(&format!("COPY {table} FROM STDIN")).await?;
        copy.read_from(rows).await?;
        Ok(copy.finish().await.map(drop)?)
    }

    pub async fn finish(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}

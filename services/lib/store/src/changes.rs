//! The record of who changed what.

use muster_model::{Principal, TokenId};
use sqlx::{FromRow, postgres::PgRow, query_as};

use crate::{Page, Result, Statement, Store};

#[derive(Clone)]
pub struct Change<'a> {
    pub by: &'a Principal,
    pub action: String,
}

impl Change<'_> {
    pub(crate) async fn record(self, transaction: &mut sqlx::PgConnection) -> Result<()> {
        let record = sqlx::query("INSERT INTO change_log (submitter_id, token_id, action) VALUES ($1, $2, $3)");
        record.bind(self.by.submitter).bind(self.by.token).bind(self.action).execute(transaction).await?;
        Ok(())
    }
}

#[derive(sqlx::FromRow)]
pub struct RecordedChange {
    pub id: i64,
    /// Unix time.
    pub made_at: f64,
    pub actor: String,
    pub token_id: TokenId,
    pub action: String,
}

impl Store {
    /// Runs a statement that returns a row if it changes anything, and commits the record together with it.
    /// What volunteers do to their own accounts has no record.
    pub(crate) async fn recorded<Row>(
        &self,
        change: impl Into<Option<Change<'_>>>,
        statement: Statement<'_, Row>,
    ) -> Result<Option<Row>>
    where
        Row: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let (change, mut transaction) = (change.into(), self.pool().begin().await?);
        let row = statement.fetch_all(&mut *transaction).await?.pop();
        if let Some(change) = change.filter(|_| row.is_some()) {
            change.record(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(row)
    }

    /// Newest first.
    pub async fn changes(&self, page: Page) -> Result<Vec<RecordedChange>> {
        let sql = "SELECT id, date_part('epoch', made_at) AS made_at, token_id, action,
                (SELECT name FROM submitter WHERE id = submitter_id) AS actor
            FROM change_log WHERE id < $1 ORDER BY id DESC LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit)).await
    }
}

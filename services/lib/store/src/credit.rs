//! The credit ledger.

use muster_model::{Credit, ResultId};
use sqlx::query_as;

use crate::{Result, Store, each};

/// A valid result that has not been paid.
#[derive(Debug, sqlx::FromRow)]
pub struct Owed {
    pub result_id: ResultId,
    /// Its workunit's estimate.
    pub fpops: i64,
}

impl Store {
    /// Valid results that no call has dealt with.
    pub async fn overdue_grants(&self, limit: usize) -> Result<Vec<ResultId>> {
        self.column(query_as("SELECT result_id FROM grant_due WHERE sweep_at < now() LIMIT $1").bind(limit as i64))
            .await
    }

    pub async fn owed(&self, ids: &[ResultId]) -> Result<Vec<Owed>> {
        let sql = "SELECT result_id, fpops FROM grant_due,
                LATERAL (SELECT fpops FROM workunit WHERE id = result_id / 1000 OFFSET 0) AS workunit
            WHERE result_id = ANY($1)";
        self.all(query_as(sql).bind(ids)).await
    }

    /// Enters grants in the ledger and the totals. A result that has been paid is skipped.
    pub async fn grant(&self, mut grants: Vec<(ResultId, Credit)>) -> Result<()> {
        grants.sort_unstable();
        let statement = query_as(include_str!("sql/grant.sql")).bind(each(&grants, |(result, _)| *result));
        self.execute(statement.bind(each(&grants, |(_, amount)| *amount))).await
    }
}

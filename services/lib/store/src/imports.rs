//! Takes over a BOINC project's people, in one transaction. `sql/import.sql` has a statement for each kind of record.

use std::collections::HashMap;

use muster_proto::ImportRecordsRequest;
use sqlx::{Executor, Postgres, Transaction, query_scalar, types::Json};

use crate::{Result, Store, changes::Change};

/// Nothing of it is seen until it is finished.
pub struct Import {
    transaction: Transaction<'static, Postgres>,
    counts: HashMap<String, u64>,
}

impl Store {
    /// `None` if the project has records of its own, which an import would destroy.
    pub async fn begin_import(&self) -> Result<Option<Import>> {
        let mut transaction =
            self.pool().begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5min'").await?;
        // Asked first too, so that a project at work is not held up by the lock.
        for lock in ["SELECT", "LOCK team, volunteer, host"] {
            transaction.execute(lock).await?;
            let sql = "SELECT EXISTS (SELECT FROM volunteer WHERE NOT imported) OR EXISTS (SELECT FROM host WHERE fingerprint <> 0)
                OR EXISTS (SELECT FROM team WHERE founder_id IS NULL)";
            if query_scalar(sql).fetch_one(&mut *transaction).await? {
                return Ok(None);
            }
        }
        let clear = "UPDATE credit_turn SET turn = turn + 1; DELETE FROM pass WHERE volunteer_id IS NOT NULL;
            TRUNCATE team, volunteer, host, standing, earnings, purged_earnings, deletion, version_ratio;
            CREATE TEMPORARY TABLE old_version (id bigint PRIMARY KEY, version_id bigint) ON COMMIT DROP";
        transaction.execute(clear).await?;
        Ok(Some(Import { transaction, counts: HashMap::new() }))
    }
}

impl Import {
    /// Is refused, with the name of the rule, if two records have one id, key, address or name.
    pub async fn add(&mut self, records: &ImportRecordsRequest) -> Result<std::result::Result<(), String>> {
        fn json(records: &[impl serde::Serialize]) -> Option<Json<Box<serde_json::value::RawValue>>> {
            (!records.is_empty())
                .then(|| Json(serde_json::value::to_raw_value(records).expect("records have only plain values")))
        }
        let ImportRecordsRequest { teams, volunteers, hosts, versions, standings, deletions, .. } = records;
        let lists = [json(teams), json(volunteers), json(hosts), json(versions), json(standings), json(deletions)];
        for (statement, list) in include_str!("sql/import.sql").split("-- kind: ").skip(1).zip(lists) {
            let (Some((kind, sql)), Some(list)) = (statement.split_once('\n'), list) else { continue };
            match query_scalar::<_, i64>(sql).bind(list).fetch_one(&mut *self.transaction).await {
                Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                    return Ok(Err(error.constraint().unwrap_or(kind).to_owned()));
                }
                stored => *self.counts.entry(kind.into()).or_default() += stored? as u64,
            }
        }
        Ok(Ok(()))
    }

    pub async fn finish(mut self, change: Change<'_>) -> Result<HashMap<String, u64>> {
        // To the audit, imported credit is history that has been purged. Ids skip some, for records that BOINC has dropped.
        let sql = "INSERT INTO purged_earnings SELECT earner, id, total FROM earnings;
            SELECT setval(pg_get_serial_sequence(kind::text, 'id'), 1000 + greatest(last, (SELECT max(id) FROM deletion WHERE earner = kind), 0))
            FROM (VALUES
                ('team'::earner, (SELECT max(id) FROM team)), ('volunteer', (SELECT max(id) FROM volunteer)), ('host', (SELECT max(id) FROM host))
            ) AS highest (kind, last)";
        self.transaction.execute(sql).await?;
        change.record(&mut self.transaction).await?;
        Ok(self.transaction.commit().await.map(|()| self.counts)?)
    }
}

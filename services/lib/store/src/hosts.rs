//! Who is calling: volunteers by their key, and their hosts.

use muster_model::{Credit, HostDescription, HostId, ResultId, TaskName, VolunteerId};
use sqlx::{query_as, types::Json};

use crate::{Result, Store, each};

#[derive(Debug, Clone)]
pub struct Claim {
    pub account_key: String,
    pub host: HostId,
}

#[derive(Debug)]
pub struct Caller {
    /// Of the catalogue.
    pub generation: i64,
    pub volunteer: VolunteerId,
    pub name: String,
    pub credit: Credit,
    pub beta_tester: bool,
    /// Empty if the host is in none.
    pub pool: String,
    /// The account, or this host of it.
    pub banned: bool,
    /// Unset unless the host that was claimed is this volunteer's.
    pub host: Option<KnownHost>,
}

#[derive(Debug)]
pub struct KnownHost {
    pub id: HostId,
    pub sequence: i32,
    pub fingerprint: i64,
    pub credit: Credit,
    /// Its results in progress.
    pub held: Vec<TaskName>,
    /// Those of them with a deadline that it has not been told.
    pub extended: Vec<ResultId>,
    /// Those of them whose batch is cancelled.
    pub cancelled: Vec<ResultId>,
}

#[derive(sqlx::FromRow)]
struct Row {
    generation: i64,
    volunteer_id: Option<VolunteerId>,
    name: Option<String>,
    volunteer_credit: Credit,
    host_id: Option<HostId>,
    sequence: Option<i32>,
    fingerprint: Option<i64>,
    host_credit: Credit,
    ids: Vec<ResultId>,
    nonces: Vec<i64>,
    extended: Option<Vec<ResultId>>,
    cancelled: Option<Vec<ResultId>>,
    beta: Option<bool>,
    pool: Option<String>,
    banned: Option<bool>,
}

impl Row {
    fn caller(self) -> Option<Caller> {
        let held = self.ids.into_iter().zip(self.nonces).map(|(id, nonce)| TaskName { id, nonce }).collect();
        let host =
            self.host_id.zip(self.sequence).zip(self.fingerprint).map(|((id, sequence), fingerprint)| KnownHost {
                id,
                sequence,
                fingerprint,
                credit: self.host_credit,
                held,
                extended: self.extended.unwrap_or_default(),
                cancelled: self.cancelled.unwrap_or_default(),
            });
        let (volunteer, name) = (self.volunteer_id?, self.name?);
        Some(Caller {
            generation: self.generation,
            volunteer,
            name,
            credit: self.volunteer_credit,
            beta_tester: self.beta?,
            pool: self.pool?,
            banned: self.banned?,
            host,
        })
    }
}

impl Store {
    /// For each claim the caller, or `None` for an unknown key.
    pub async fn identify(&self, claims: &[Claim]) -> Result<Vec<Option<Caller>>> {
        let statement = query_as(include_str!("sql/identify.sql"))
            .bind(each(claims, |claim| claim.account_key.as_str()))
            .bind(each(claims, |claim| claim.host));
        Ok(self.all(statement).await?.into_iter().map(Row::caller).collect())
    }

    /// The volunteer's newest host with this CPID, other than `except`; or else a new one.
    pub async fn find_or_add_host(
        &self,
        volunteer: VolunteerId,
        except: HostId,
        description: &HostDescription,
    ) -> Result<HostId> {
        let sql = "WITH found AS (
                SELECT id FROM host WHERE cpid = $3 AND $3 <> '' AND volunteer_id = $1 AND id <> $2 ORDER BY created_at DESC LIMIT 1
            ), added AS (
                INSERT INTO host (volunteer_id, cpid, fingerprint, description)
                SELECT $1, $3, $4, $5 WHERE NOT EXISTS (SELECT FROM found) RETURNING id
            )
            SELECT id FROM found UNION ALL SELECT id FROM added";
        let statement =
            query_as(sql).bind(volunteer).bind(except).bind(&description.cpid).bind(description.fingerprint());
        Ok(self.one::<(HostId,)>(statement.bind(Json(description))).await?.0)
    }

    pub async fn describe_host(&self, host: HostId, description: &HostDescription) -> Result<()> {
        let sql = "UPDATE host SET cpid = $2, fingerprint = $3, description = $4 WHERE id = $1";
        let statement = query_as(sql).bind(host).bind(&description.cpid).bind(description.fingerprint());
        self.execute(statement.bind(Json(description))).await
    }
}

//! Who is calling: volunteers by their key, and their hosts.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use muster_dispatch::Dossier;
use muster_model::{Earnings, HostId, ResultId, Standing, TaskName, TeamId, VersionId, VolunteerId};
use muster_proto::{HostInfo, HostMemo, Preferences};
use prost::Message;
use sqlx::{
    Postgres,
    error::BoxDynError,
    postgres::{PgTypeInfo, PgValueRef},
    query_as,
    types::Json,
};

use crate::{Result, Store, each};

#[derive(Debug, Clone)]
pub struct Claim {
    pub account_key: String,
    pub host: HostId,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Caller {
    /// Of the catalogue.
    pub generation: i64,
    /// Unix time by the database, since replicas' clocks may differ.
    pub now: f64,
    pub volunteer: VolunteerId,
    pub name: String,
    pub earnings: Option<Earnings>,
    /// The key is the one that is good for the scheduler only.
    pub is_weak: bool,
    pub cpid: String,
    pub email: String,
    /// Unix time.
    pub created_at: f64,
    pub team: Option<TeamId>,
    pub team_name: Option<String>,
    beta_tester: bool,
    preferences: Option<Json<Preferences>>,
    /// Empty if the host is in none.
    pub pool: String,
    /// The account, or this host of it.
    pub banned: bool,
    #[sqlx(flatten)]
    pub host: KnownHost,
}

#[derive(Debug, sqlx::FromRow)]
pub struct KnownHost {
    /// 0 unless the host that was claimed is this volunteer's.
    pub id: HostId,
    pub sequence: i32,
    pub turn: i64,
    fingerprint: i64,
    pub venue: String,
    pub memo: Encoded<HostMemo>,
    #[sqlx(rename = "host_earnings")]
    pub earnings: Option<Earnings>,
    standings: Vec<Standing>,
    /// Whether some job that has a target of its own may wait for it.
    pub is_targeted: bool,
    ids: Vec<ResultId>,
    nonces: Vec<i64>,
    /// Of each result in progress.
    pub versions: Vec<VersionId>,
    news: Vec<i32>,
}

/// What a host has yet to be told of a task that it holds.
#[derive(Debug, Clone, Copy)]
pub enum News {
    Extended = 1,
    Mail = 2,
    Unneeded = 4,
    Cancelled = 8,
}

impl KnownHost {
    /// Its results in progress.
    pub fn held(&self) -> impl Iterator<Item = TaskName> {
        self.ids.iter().zip(&self.nonces).map(|(&id, &nonce)| TaskName { id, nonce })
    }

    pub fn with(&self, news: News) -> impl Iterator<Item = TaskName> {
        self.held().zip(&self.news).filter(move |(_, all)| *all & news as i32 != 0).map(|(task, _)| task)
    }

    pub fn is_described_by(&self, info: &HostInfo) -> bool {
        self.fingerprint == fingerprint(info)
    }
}

impl Caller {
    pub fn take_dossier(&mut self) -> Dossier {
        Dossier {
            host: self.host.id,
            volunteer: self.volunteer,
            team: self.team,
            beta_tester: self.beta_tester,
            has_credit: self.host.earnings.is_some_and(|earnings| earnings.total.0 > 0),
            preferences: self.preferences.take().map(|chosen| chosen.0),
            standings: std::mem::take(&mut self.host.standings),
        }
    }
}

/// If another build hashes differently, the only cost is that each description is written once more.
fn fingerprint(info: &HostInfo) -> i64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(info.encode_to_vec()).cast_signed()
}

/// A protobuf message in a `bytea` column.
#[derive(Debug, Default)]
pub struct Encoded<M>(pub M);

impl<M> sqlx::Type<Postgres> for Encoded<M> {
    fn type_info() -> PgTypeInfo {
        <&[u8] as sqlx::Type<Postgres>>::type_info()
    }
}

impl<M: Message + Default> sqlx::Decode<'_, Postgres> for Encoded<M> {
    fn decode(value: PgValueRef<'_>) -> std::result::Result<Self, BoxDynError> {
        Ok(Self(M::decode(value.as_bytes()?)?))
    }
}

impl Store {
    /// For each claim the caller, or `None` for an unknown key.
    pub async fn identify(&self, claims: &[Claim]) -> Result<Vec<Option<Caller>>> {
        let statement = query_as(include_str!("sql/identify.sql"))
            .bind(each(claims, |claim| claim.account_key.as_str()))
            .bind(each(claims, |claim| claim.host));
        Ok(self
            .all::<Caller>(statement)
            .await?
            .into_iter()
            .map(|caller| (caller.volunteer.0 != 0).then_some(caller))
            .collect())
    }

    /// A host as its next contact would find it.
    pub async fn recall_host(&self, host: HostId) -> Result<Option<(Caller, HostInfo)>> {
        let sql =
            "SELECT (SELECT account_key FROM volunteer WHERE id = volunteer_id), description FROM host WHERE id = $1";
        let Some((account_key, Json(info))) = self.optional(query_as(sql).bind(host)).await? else { return Ok(None) };
        Ok(self.identify(&[Claim { account_key, host }]).await?.pop().flatten().map(|caller| (caller, info)))
    }

    /// The volunteer's newest host with this CPID, other than `except`; or else a new one.
    pub async fn find_or_add_host(
        &self,
        volunteer: VolunteerId,
        except: HostId,
        description: &HostInfo,
    ) -> Result<HostId> {
        let sql = "WITH found AS (
                SELECT id FROM host WHERE cpid = $3 AND $3 <> '' AND volunteer_id = $1 AND id <> $2 ORDER BY created_at DESC LIMIT 1
            ), added AS (
                INSERT INTO host (volunteer_id, cpid, fingerprint, description)
                SELECT $1, $3, $4, $5 WHERE NOT EXISTS (SELECT FROM found) RETURNING id
            )
            SELECT id FROM found UNION ALL SELECT id FROM added";
        let statement =
            query_as(sql).bind(volunteer).bind(except).bind(&description.cpid).bind(fingerprint(description));
        Ok(self.one::<(HostId,)>(statement.bind(Json(description))).await?.0)
    }

    pub async fn describe_host(&self, host: HostId, description: &HostInfo) -> Result<()> {
        let sql = "UPDATE host SET cpid = $2, fingerprint = $3, description = $4 WHERE id = $1";
        let statement = query_as(sql).bind(host).bind(&description.cpid).bind(fingerprint(description));
        self.execute(statement.bind(Json(description))).await
    }

    pub async fn adopt_cpid(&self, volunteer: VolunteerId, cpid: &str) -> Result<()> {
        self.execute(query_as("UPDATE volunteer SET cpid = $2 WHERE id = $1").bind(volunteer).bind(cpid)).await
    }
}

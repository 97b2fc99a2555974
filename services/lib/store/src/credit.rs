//! The ledger, and all else that credit writes: earnings, hosts' standings and versions' statistics.

use std::collections::HashMap;

use muster_model::{
    Average, Basis, BatchId, Credit, Earner, Earnings, HostId, Outcome, ResultId, Standing, TeamId, VersionId,
    VolunteerId,
};
use sqlx::{query_as, types::Json};

use crate::{Result, Store, each};

/// The oldest news for credit.
#[derive(Debug, sqlx::FromRow)]
pub struct Due {
    turn: i64,
    /// Of the catalogue.
    pub generation: i64,
    /// Unix time.
    pub now: f64,
    rows: Vec<i64>,
    pub result_ids: Vec<ResultId>,
    /// For each of those.
    pub outcomes: Vec<Outcome>,
    #[sqlx(json)]
    pub trickles: Vec<RuntimeTrickle>,
}

#[derive(Debug, Clone, serde::Deserialize)]
pub struct RuntimeTrickle {
    pub id: i64,
    pub result_id: ResultId,
    pub text: String,
    /// From the task's being sent until this arrived, or until its deadline.
    pub possible_seconds: f64,
    /// For the task's earlier trickles.
    pub paid_seconds: f64,
}

/// A copy of a job, as credit sees it.
#[derive(Debug, Clone, Default, sqlx::FromRow)]
pub struct Run {
    pub id: ResultId,
    pub batch_id: BatchId,
    pub volunteer_id: VolunteerId,
    pub host_id: HostId,
    pub team_id: Option<TeamId>,
    pub version_id: VersionId,
    pub estimate: f64,
    pub peak_flops: f64,
    pub seconds: f64,
    /// Unix time.
    pub sent_at: f64,
    pub turnaround: f64,
    /// It was trusted without a second copy.
    pub alone: bool,
    pub outlier: bool,
    pub canonical: Option<ResultId>,
    /// What the canonical result has been paid, if it has.
    pub paid: Option<Credit>,
    /// The job's own figure.
    pub fixed: Option<Credit>,
    /// By the validator.
    pub assigned: Option<Credit>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub result: ResultId,
    /// 0 for the valid result itself.
    pub trickle: i64,
    pub batch: BatchId,
    pub volunteer: VolunteerId,
    pub host: HostId,
    pub team: Option<TeamId>,
    pub amount: Credit,
    pub basis: Basis,
}

/// The records that some outcomes touch. One that is missing is new.
#[derive(Debug, Default)]
pub struct Books {
    pub standings: HashMap<(HostId, VersionId), Standing>,
    pub earnings: HashMap<(Earner, i64), Earnings>,
    pub work_ratios: HashMap<VersionId, Average>,
    /// New ones only.
    pub entries: Vec<Entry>,
    /// To be added.
    pub copies: HashMap<(VersionId, Outcome), i64>,
}

impl Store {
    /// About `limit` outcomes, oldest first. The valid results that one transition found always come together.
    pub async fn credit_due(&self, limit: usize) -> Result<Due> {
        let sql = "WITH oldest AS (
                SELECT * FROM (
                    SELECT *, sum(cardinality(result_ids)) OVER (ORDER BY id) - cardinality(result_ids) AS before
                    FROM (SELECT * FROM outcome_due ORDER BY id LIMIT $1) AS head
                ) AS counted WHERE before < $1
            )
            SELECT turn, (SELECT generation FROM project), date_part('epoch', now()) AS now, ARRAY(SELECT id FROM oldest) AS rows,
                ARRAY(SELECT unnest(result_ids) FROM oldest) AS result_ids, ARRAY(SELECT unnest(outcomes) FROM oldest) AS outcomes,
                (SELECT coalesce(json_agg(trickle), '[]') FROM (
                    SELECT id, result_id, left(text, 1000) AS text,
                        coalesce((SELECT date_part('epoch', least(received_at, deadline) - sent_at) FROM result WHERE id = result_id), 0) AS possible_seconds,
                        (SELECT coalesce(sum((basis #>> '{trickle,seconds}')::double precision), 0) FROM ledger WHERE result_id = trickle_up.result_id) AS paid_seconds
                    FROM trickle_up WHERE due ORDER BY id LIMIT $1
                ) AS trickle) AS trickles
            FROM credit_turn";
        self.one(query_as(sql).bind(limit as i64)).await
    }

    pub async fn runs(&self, ids: &[ResultId]) -> Result<Vec<Run>> {
        let sql = "SELECT id, batch_id, volunteer_id, host_id, version_id, work AS estimate, peak_flops::double precision,
                coalesce(elapsed_seconds, 0)::double precision AS seconds, date_part('epoch', sent_at) AS sent_at,
                coalesce(date_part('epoch', reported_at - sent_at), 0) AS turnaround,
                (SELECT team_id FROM volunteer WHERE id = volunteer_id), workunit.*, outlier IS TRUE AS outlier, assigned,
                (SELECT amount FROM ledger WHERE result_id = canonical AND trickle_id = 0) AS paid
            FROM result
            CROSS JOIN LATERAL (
                SELECT alone, canonical_result_id AS canonical, credit AS fixed FROM workunit WHERE id = result.id / 1000 OFFSET 0
            ) AS workunit
            LEFT JOIN LATERAL (SELECT outlier, credit AS assigned FROM judgement WHERE result_id = result.id OFFSET 0) AS judgement ON true
            WHERE id = ANY($1)";
        self.all(query_as(sql).bind(ids)).await
    }

    pub async fn books(
        &self,
        standings: &[(HostId, VersionId)],
        earners: &[(Earner, i64)],
        versions: &[VersionId],
    ) -> Result<Books> {
        let sql = "SELECT ARRAY(
                SELECT found FROM unnest($1::integer[], $2::bigint[]) AS key (host, version),
                LATERAL (SELECT standing AS found FROM standing WHERE host_id = host AND version_id = version OFFSET 0) AS standing
            ), ARRAY(
                SELECT found FROM unnest($3::earner[], $4::bigint[]) AS key (kind, number),
                LATERAL (SELECT earnings AS found FROM earnings WHERE earner = kind AND id = number OFFSET 0) AS earnings
            ), coalesce(array_agg(version_id), '{}'), coalesce(array_agg(work_ratio), '{}') FROM version_ratio WHERE version_id = ANY($5)";
        let statement = query_as(sql)
            .bind(each(standings, |key| key.0))
            .bind(each(standings, |key| key.1))
            .bind(each(earners, |key| key.0))
            .bind(each(earners, |key| key.1));
        let (standings, earnings, versions, ratios): (Vec<Standing>, Vec<Earnings>, Vec<_>, Vec<_>) =
            self.one(statement.bind(versions)).await?;
        Ok(Books {
            standings: standings
                .into_iter()
                .map(|standing| ((standing.host_id, standing.version_id), standing))
                .collect(),
            earnings: earnings.into_iter().map(|earnings| ((earnings.earner, earnings.id), earnings)).collect(),
            work_ratios: versions.into_iter().zip(ratios).collect(),
            ..Books::default()
        })
    }

    /// Says whether it was written. It is not if another replica has written since `due` was read.
    pub async fn write_books(&self, due: &Due, books: &Books) -> Result<bool> {
        let entries = &books.entries;
        let statement = query_as(include_str!("sql/write_books.sql"))
            .bind(due.turn)
            .bind(&due.rows)
            .bind(each(&due.trickles, |trickle| trickle.id))
            .bind(each(entries, |entry| entry.result))
            .bind(each(entries, |entry| entry.trickle))
            .bind(each(entries, |entry| entry.batch))
            .bind(each(entries, |entry| entry.volunteer))
            .bind(each(entries, |entry| entry.host))
            .bind(each(entries, |entry| entry.amount))
            .bind(each(entries, |entry| entry.team))
            .bind(each(entries, |entry| serde_json::to_string(&entry.basis).expect("a basis has only plain values")))
            .bind(Vec::from_iter(books.earnings.values()))
            .bind(Vec::from_iter(books.standings.values()))
            .bind(Vec::from_iter(books.work_ratios.keys()))
            .bind(Vec::from_iter(books.work_ratios.values()))
            .bind(Vec::from_iter(books.copies.keys().map(|key| key.0)))
            .bind(Vec::from_iter(books.copies.keys().map(|key| key.1)))
            .bind(Vec::from_iter(books.copies.values()));
        Ok(self.optional::<(i64,)>(statement).await?.is_some())
    }

    /// What a result has been paid, in order.
    pub async fn payments(&self, result: ResultId) -> Result<Vec<(Credit, Basis)>> {
        let sql = "SELECT amount, basis FROM ledger WHERE result_id = $1 ORDER BY granted_at, trickle_id";
        Ok(self
            .all(query_as(sql).bind(result))
            .await?
            .into_iter()
            .map(|(amount, Json(basis))| (amount, basis))
            .collect())
    }

    pub async fn earnings(&self, earner: Earner, id: i64) -> Result<Option<Earnings>> {
        Ok(self.books(&[], &[(earner, id)], &[]).await?.earnings.into_values().next())
    }

    pub async fn version_outcomes(&self, versions: &[VersionId]) -> Result<HashMap<(VersionId, Outcome), i64>> {
        let rows =
            self.all(query_as("SELECT * FROM version_outcome WHERE version_id = ANY($1)").bind(versions)).await?;
        Ok(rows.into_iter().map(|(version, outcome, copies)| ((version, outcome), copies)).collect())
    }
}

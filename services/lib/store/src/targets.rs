//! Workunits that are found by index: those with a target, and those that read a sticky file.

use muster_model::{Affinity, BatchId, Holder, HostId, LaneId, Needs, Target, Track, Traits, WorkunitId};
use sqlx::{query_as, types::Json};

use crate::{
    Result, Store,
    changes::Change,
    each,
    loading::{Append, NewJob},
};

/// Who falls under a target.
#[derive(sqlx::FromRow)]
pub struct Reach {
    pub exists: bool,
    pub volunteers: i64,
    pub hosts: i64,
}

impl Store {
    /// The lanes in which a workunit with one of these affinities wants a copy.
    pub async fn lanes_with(&self, affinities: &[Affinity]) -> Result<Vec<(LaneId, Affinity)>> {
        let sql = "WITH RECURSIVE found AS (
                SELECT 0::bigint AS lane, unnest($1::bigint[]) AS key
                UNION ALL
                SELECT (
                    SELECT lane_id FROM workunit WHERE affinity = key AND wanted > 0 AND lane_id > lane
                    ORDER BY affinity, lane_id, number LIMIT 1
                ), key
                FROM found WHERE lane IS NOT NULL
            )
            SELECT * FROM found WHERE lane > 0";
        self.all(query_as(sql).bind(affinities)).await
    }

    /// Workunits with one of these affinities that `holder` could take.
    pub async fn read_matching(
        &self,
        (lane, holder): (LaneId, Holder),
        affinities: &[Affinity],
        tracks: &[Track],
        limit: u32,
    ) -> Result<Vec<(WorkunitId, Track)>> {
        let sql = "SELECT found.* FROM unnest($3::bigint[]) AS key, LATERAL (
                SELECT id, track FROM workunit
                WHERE affinity = key AND lane_id = $1 AND wanted > 0 AND (track = ANY($4) AND $2 <> ALL(holders)) IS TRUE
                ORDER BY number LIMIT $5
            ) AS found LIMIT $5";
        let statement = query_as(sql)
            .bind(lane)
            .bind(holder)
            .bind(affinities)
            .bind(each(tracks, |&track| i64::from(track)))
            .bind(i64::from(limit));
        Ok(self.all::<(_, i64)>(statement).await?.into_iter().map(|(id, track)| (id, track.into())).collect())
    }

    /// Counts no further than `limit`.
    pub async fn reach(&self, targets: &[Target], limit: u32) -> Result<Vec<Reach>> {
        let sql = r#"SELECT cardinality(members) > 0 OR EXISTS (SELECT FROM team WHERE target % 4 = 3 AND id = target / 4) AS "exists",
                cardinality(members)::bigint AS volunteers,
                CASE target % 4 WHEN 1 THEN 1
                    ELSE (SELECT count(*) FROM (SELECT FROM host WHERE volunteer_id = ANY(members) LIMIT $2) AS some_hosts) END AS hosts
            FROM unnest($1::bigint[]) AS target, LATERAL (SELECT ARRAY(
                SELECT volunteer_id FROM host WHERE target % 4 = 1 AND id = target / 4
                UNION ALL SELECT id FROM volunteer WHERE target % 4 = 2 AND id = target / 4
                UNION ALL SELECT id FROM volunteer WHERE target % 4 = 3 AND team_id = target / 4
            ) AS members OFFSET 0) AS reached"#;
        self.all(query_as(sql).bind(each(targets, |&target| i64::from(target))).bind(i64::from(limit))).await
    }

    pub async fn restrict_batch(&self, change: Change<'_>, id: BatchId, target: Option<Target>) -> Result<()> {
        let statement =
            query_as("UPDATE batch SET target = $2 WHERE id = $1 RETURNING id").bind(id).bind(target.map(i64::from));
        self.recorded::<(BatchId,)>(change, statement).await.map(drop)
    }

    /// What the lane of a job is made from, if the job is unfinished.
    pub async fn shape_of(&self, batch: BatchId, number: i64) -> Result<Option<(Needs, Traits)>> {
        let sql = "SELECT needs, traits FROM lane
            WHERE id = (SELECT lane_id FROM workunit WHERE batch_id = $1 AND number = $2 AND state = 'open')";
        Ok(self
            .optional(query_as(sql).bind(batch).bind(number))
            .await?
            .map(|(Json(needs), Json(traits))| (needs, traits)))
    }

    /// `lane` must be one for jobs with targets. The job is freed of its bond, which the target may not share.
    pub async fn restrict_job(
        &self,
        change: Change<'_>,
        (batch, number): (BatchId, i64),
        lane: LaneId,
        target: Target,
    ) -> Result<()> {
        let sql = "UPDATE workunit SET lane_id = $3, affinity = $4, track = 0, generation = generation + 1
            WHERE batch_id = $1 AND number = $2 RETURNING id";
        let statement = query_as(sql).bind(batch).bind(number).bind(lane).bind(Affinity::from(target));
        self.recorded::<(WorkunitId,)>(change, statement).await.map(drop)
    }

    pub async fn set_template(&self, batch: BatchId, job: &NewJob) -> Result<()> {
        let sql = "WITH kept AS (INSERT INTO file_use SELECT unnest($4::bytea[]), $1, 1 ON CONFLICT DO NOTHING)
            UPDATE batch SET template = $2, needs_launcher = $3 WHERE id = $1";
        let inputs = Vec::from_iter(muster_model::Digest::unpack(&job.inputs).map(|input| input.sha256));
        self.execute(query_as(sql).bind(batch).bind(Json(job)).bind(job.needs_launcher).bind(inputs)).await
    }

    /// Gives a broadcast a job for this host, unless it has one.
    pub async fn join_broadcast(&self, batch: BatchId, host: HostId) -> Result<()> {
        let Json::<NewJob>(job) =
            self.one::<(_,)>(query_as("SELECT template FROM batch WHERE id = $1").bind(batch)).await?.0;
        let job = NewJob { name: Some(format!("host-{host}")), affinity: Some(Target::Host(host).into()), ..job };
        self.add_jobs(batch, &[job], Append::default()).await.map(drop)
    }
}

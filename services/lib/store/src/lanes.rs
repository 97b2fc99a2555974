//! Lanes, and the workunits in them that want copies.

use muster_model::{BatchId, Demand, Holder, Lane, LaneId, Needs, Track, Traits, WorkunitId};
use sqlx::{query_as, types::Json};

use crate::{Result, Store};

/// Begins a statement with `tracks`: those of the lane `$1` that want copies, and then a null. It skips along the index.
macro_rules! with_tracks {
    ($rest:literal) => {
        concat!(
            "WITH RECURSIVE tracks AS (
                SELECT (SELECT track FROM workunit WHERE lane_id = $1 AND wanted > 0 ORDER BY track LIMIT 1)
                UNION ALL
                SELECT (SELECT track FROM workunit WHERE lane_id = $1 AND wanted > 0 AND track > tracks.track ORDER BY track LIMIT 1)
                FROM tracks WHERE track IS NOT NULL
            ) ",
            $rest
        )
    };
}

impl Store {
    /// The lanes of running batches that have a workunit to send, or are open broadcasts.
    pub async fn lanes_in_demand(&self) -> Result<Vec<LaneId>> {
        let sql = "SELECT lane.id FROM batch,
                LATERAL (SELECT id FROM lane WHERE batch_id = batch.id OFFSET 0) AS lane
            WHERE state = 'running' AND admission <> 'waiting' AND (
                template IS NOT NULL AND open
                OR (SELECT true FROM workunit WHERE lane_id = lane.id AND wanted > 0 ORDER BY track, number LIMIT 1)
            )";
        self.column(query_as(sql)).await
    }

    /// The lanes of running batches in which some workunit wants a copy that it has tied to a kind of host.
    pub async fn lanes_with_bonds(&self) -> Result<Vec<LaneId>> {
        let sql = "SELECT lane.id FROM batch, LATERAL (SELECT id FROM lane WHERE batch_id = batch.id OFFSET 0) AS lane
            WHERE state = 'running' AND (SELECT true FROM workunit WHERE lane_id = lane.id AND wanted > 0 AND track >= 4 ORDER BY track, number LIMIT 1)";
        self.column(query_as(sql)).await
    }

    pub async fn lanes_of(&self, batch: BatchId) -> Result<Vec<(LaneId, (Needs, Traits))>> {
        let lanes = self.all(query_as("SELECT id, needs, traits FROM lane WHERE batch_id = $1").bind(batch)).await?;
        Ok(lanes.into_iter().map(|(id, Json(needs), Json(traits))| (id, (needs, traits))).collect())
    }

    /// How many of a batch's workunits want copies, counting no further than `limit`.
    pub async fn count_waiting(&self, batch: BatchId, limit: u32) -> Result<u32> {
        let sql = "SELECT count(*) FROM (
                SELECT FROM lane, LATERAL (SELECT FROM workunit WHERE lane_id = lane.id AND wanted > 0 OFFSET 0) AS waiting
                WHERE batch_id = $1 LIMIT $2
            ) AS counted";
        Ok(self.one::<(i64,)>(query_as(sql).bind(batch).bind(i64::from(limit))).await?.0 as u32)
    }

    /// Only the lanes of running batches.
    pub async fn lanes(&self, ids: &[LaneId]) -> Result<Vec<Lane>> {
        let sql = "SELECT jsonb_build_object('id', id, 'batch', batch_id, 'needs', needs, 'traits', traits) || batch.fields
            FROM lane, LATERAL (
                SELECT state, admission, jsonb_build_object(
                    'app', app_id, 'queue', queue_id, 'salt', salt, 'settings', settings, 'owner', owner_id,
                    'priority', priority, 'pinned_version', pinned_version, 'needs_launcher', needs_launcher,
                    'target', target, 'open', open, 'first_workunit', (SELECT id FROM workunit WHERE batch_id = batch.id AND number = 0),
                    'pool', pool, 'since', date_part('epoch', created_at),
                    'owner_name', (SELECT name FROM submitter WHERE id = owner_id)
                ) AS fields
                FROM batch WHERE id = lane.batch_id OFFSET 0
            ) AS batch
            WHERE id = ANY($1) AND batch.state = 'running' AND admission <> 'waiting'";
        Ok(self.column::<Json<Lane>>(query_as(sql).bind(ids)).await?.into_iter().map(|lane| lane.0).collect())
    }

    /// The first `limit` of each track.
    pub async fn lane_head(&self, lane: LaneId, limit: usize) -> Result<Vec<Demand>> {
        let sql = with_tracks!(
            "SELECT head.* FROM tracks, LATERAL (
                SELECT id, track, wanted, holders FROM workunit
                WHERE lane_id = $1 AND track = tracks.track AND wanted > 0 ORDER BY number LIMIT $2
            ) AS head"
        );
        self.all(query_as(sql).bind(lane).bind(limit as i64)).await
    }

    /// Frees the workunits that have waited `patience` seconds for a host of their bond, and those whose bond is to a
    /// version that is not among `versions`.
    pub async fn release_bonds(&self, lane: LaneId, versions: &[muster_model::VersionId], patience: f64) -> Result<()> {
        let sql = with_tracks!("UPDATE workunit SET track = track % 4, generation = generation + 1
            WHERE id = ANY(ARRAY(
                SELECT bound.id FROM tracks, LATERAL (
                    SELECT id FROM workunit
                    WHERE lane_id = $1 AND track = tracks.track AND wanted > 0 AND tracks.track >= 4 AND (
                        track >= 4096 AND track / 4096 <> ALL($2)
                        OR (SELECT sent_at FROM result WHERE id = workunit.id * 1000 + cardinality(holders) - 1) < now() - $3 * interval '1 second'
                    )
                    FOR NO KEY UPDATE SKIP LOCKED
                ) AS bound
            ))");
        self.execute(query_as(sql).bind(lane).bind(versions).bind(patience)).await
    }

    /// Workunits of a track from the number `from` on that `holder` could take.
    pub async fn read_on(
        &self,
        (lane, track, holder): (LaneId, Track, Holder),
        from: i64,
        limit: usize,
    ) -> Result<ReadOn> {
        let sql = "SELECT coalesce(array_agg(id), '{}') AS workunits, coalesce(max(number), (
                SELECT number FROM workunit WHERE lane_id = $1 AND track = $5 AND wanted > 0 ORDER BY number DESC LIMIT 1
            ), $3 - 1) + 1 AS next
            FROM (
                SELECT id, number FROM workunit WHERE lane_id = $1 AND track = $5 AND wanted > 0 AND number >= $3 AND $2 <> ALL(holders)
                ORDER BY number LIMIT $4
            ) AS found";
        self.one(query_as(sql).bind(lane).bind(holder).bind(from).bind(limit as i64).bind(i64::from(track))).await
    }
}

#[derive(sqlx::FromRow)]
pub struct ReadOn {
    pub workunits: Vec<WorkunitId>,
    /// The number at which the next search can start.
    pub next: i64,
}

//! Lanes, and the workunits in them that want copies.

use muster_model::{BatchId, Demand, Holder, Lane, LaneId, Needs, WorkunitId};
use sqlx::{query_as, types::Json};

use crate::{Result, Store};

impl Store {
    /// The lanes of running batches that have a workunit to send.
    pub async fn lanes_in_demand(&self) -> Result<Vec<LaneId>> {
        let sql = "SELECT lane.id FROM batch,
                LATERAL (SELECT id FROM lane WHERE batch_id = batch.id OFFSET 0) AS lane,
                LATERAL (SELECT FROM workunit WHERE lane_id = lane.id AND wanted > 0 ORDER BY number LIMIT 1) AS head
            WHERE state = 'running' AND admission <> 'waiting'";
        self.column(query_as(sql)).await
    }

    pub async fn lanes_of(&self, batch: BatchId) -> Result<Vec<(LaneId, Needs)>> {
        let lanes = self.all(query_as("SELECT id, needs FROM lane WHERE batch_id = $1").bind(batch)).await?;
        Ok(lanes.into_iter().map(|(id, Json(needs))| (id, needs)).collect())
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
        let sql = "SELECT jsonb_build_object('id', id, 'batch', batch_id, 'needs', needs) || batch.fields
            FROM lane, LATERAL (
                SELECT state, admission, jsonb_build_object(
                    'app', app_id, 'queue', queue_id, 'salt', salt, 'settings', settings, 'owner', owner_id,
                    'priority', priority, 'pinned_version', pinned_version, 'needs_launcher', needs_launcher,
                    'pool', pool, 'since', date_part('epoch', created_at),
                    'owner_name', (SELECT name FROM submitter WHERE id = owner_id)
                ) AS fields
                FROM batch WHERE id = lane.batch_id OFFSET 0
            ) AS batch
            WHERE id = ANY($1) AND batch.state = 'running' AND admission <> 'waiting'";
        Ok(self.column::<Json<Lane>>(query_as(sql).bind(ids)).await?.into_iter().map(|lane| lane.0).collect())
    }

    pub async fn lane_head(&self, lane: LaneId, limit: usize) -> Result<Vec<Demand>> {
        let sql = "SELECT id, wanted, holders FROM workunit WHERE lane_id = $1 AND wanted > 0 ORDER BY number LIMIT $2";
        self.all(query_as(sql).bind(lane).bind(limit as i64)).await
    }

    /// Workunits from the number `from` on that `holder` could take, each with its number.
    pub async fn read_on(&self, lane: LaneId, holder: Holder, from: i64, limit: usize) -> Result<ReadOn> {
        let sql = "SELECT coalesce(array_agg(id), '{}') AS workunits, coalesce(max(number), (
                    SELECT number FROM workunit WHERE lane_id = $1 AND wanted > 0 ORDER BY number DESC LIMIT 1
                ), $3 - 1) + 1 AS next
            FROM (
                SELECT id, number FROM workunit WHERE lane_id = $1 AND wanted > 0 AND number >= $3 AND $2 <> ALL(holders)
                ORDER BY number LIMIT $4
            ) AS found";
        self.one(query_as(sql).bind(lane).bind(holder).bind(from).bind(limit as i64)).await
    }
}

#[derive(sqlx::FromRow)]
pub struct ReadOn {
    pub workunits: Vec<WorkunitId>,
    /// The number at which the next search can start.
    pub next: i64,
}

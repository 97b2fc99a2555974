//! Lanes, and the workunits in them that want copies.

use muster_model::{Demand, Holder, Lane, LaneId, WorkunitId};
use sqlx::{query_as, types::Json};

use crate::{Result, Store};

impl Store {
    /// The lanes of running batches that have a workunit to send.
    pub async fn lanes_in_demand(&self) -> Result<Vec<LaneId>> {
        let sql = "SELECT lane.id FROM batch,
                LATERAL (SELECT id FROM lane WHERE batch_id = batch.id OFFSET 0) AS lane,
                LATERAL (SELECT FROM workunit WHERE lane_id = lane.id AND wanted > 0 ORDER BY number LIMIT 1) AS head
            WHERE state = 'running'";
        self.column(query_as(sql)).await
    }

    /// Leaves out the lanes of a batch that is still loading.
    pub async fn lanes(&self, ids: &[LaneId]) -> Result<Vec<Lane>> {
        let sql = "SELECT jsonb_build_object('id', id, 'batch', batch_id, 'needs', needs) || batch.fields
            FROM lane, LATERAL (
                SELECT jsonb_build_object('app', app_id, 'queue', queue_id, 'salt', salt, 'settings', settings) AS fields, state
                FROM batch WHERE id = lane.batch_id OFFSET 0
            ) AS batch
            WHERE id = ANY($1) AND batch.state <> 'loading'";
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

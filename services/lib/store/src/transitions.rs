//! Workunits that are due: found, read, and written back under a generation check.

use muster_model::{BatchId, Digest, LaneId, ResultId, ResultState, Verdict, WorkunitId, WorkunitState};
use sqlx::query_as;

use crate::{Result, Store, each};

/// A workunit and its results, as of one moment.
#[derive(Debug, sqlx::FromRow)]
pub struct DueWorkunit {
    pub id: WorkunitId,
    pub batch_id: BatchId,
    pub lane_id: LaneId,
    pub state: WorkunitState,
    pub wanted: i16,
    pub canonical_result_id: Option<ResultId>,
    generation: i32,
    marks: Vec<i64>,
    result_ids: Vec<ResultId>,
    states: Vec<ResultState>,
    verdicts: Vec<Verdict>,
    outputs: Vec<Option<Vec<u8>>>,
}

impl DueWorkunit {
    /// In order of sending.
    pub fn results(&self) -> impl Iterator<Item = (ResultId, ResultState, Verdict)> {
        (0..self.result_ids.len()).map(|i| (self.result_ids[i], self.states[i], self.verdicts[i]))
    }

    pub fn outputs_of(&self, result: ResultId) -> impl Iterator<Item = Digest> {
        let packed = self.result_ids.iter().position(|&id| id == result).and_then(|i| self.outputs[i].as_deref());
        Digest::unpack(packed.unwrap_or_default())
    }
}

/// What is to become of a due workunit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transition {
    pub state: WorkunitState,
    pub wanted: i16,
    pub canonical: Option<ResultId>,
    /// Only those that change.
    pub verdicts: Vec<(ResultId, Verdict)>,
    /// Every result that has gone wrong so far.
    pub failures: Vec<ResultId>,
}

impl Store {
    /// Ends up to `limit` results that are past their deadline, and gives their workunits.
    pub async fn time_out(&self, limit: usize) -> Result<Vec<WorkunitId>> {
        self.column(query_as(include_str!("sql/time_out.sql")).bind(limit as i64)).await
    }

    /// Leases workunits that no call has dealt with. Each lease is twice as long as the last, up to about two minutes.
    pub async fn lease_overdue(&self, limit: usize) -> Result<Vec<WorkunitId>> {
        let sql = "UPDATE transition_due
            SET attempts = attempts + 1, sweep_at = now() + (2 << least(attempts, 6)) * interval '1 second'
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM transition_due WHERE sweep_at < now() LIMIT $1 FOR UPDATE SKIP LOCKED))
            RETURNING workunit_id";
        self.column(query_as(sql).bind(limit as i64)).await
    }

    pub async fn read_due(&self, ids: &[WorkunitId]) -> Result<Vec<DueWorkunit>> {
        self.all(query_as(include_str!("sql/read_due.sql")).bind(ids)).await
    }

    /// Gives the workunits that were written. The others have changed since they were read, and are still due.
    pub async fn write_transitions(&self, changes: &[(&DueWorkunit, Transition)]) -> Result<Vec<WorkunitId>> {
        let mut changes: Vec<_> = changes.iter().collect();
        changes.sort_by_key(|(read, _)| read.id);
        let mut verdicts: Vec<_> = changes.iter().flat_map(|(_, next)| &next.verdicts).collect();
        verdicts.sort_by_key(|(result, _)| *result);
        let mut marks: Vec<i64> = changes.iter().flat_map(|(read, _)| &read.marks).copied().collect();
        marks.sort_unstable();
        let failures: Vec<_> =
            changes.iter().flat_map(|(read, next)| next.failures.iter().map(|id| (read.batch_id, *id))).collect();
        let statement = query_as(include_str!("sql/write_transitions.sql"))
            .bind(each(&changes, |(read, _)| read.id))
            .bind(each(&changes, |(read, _)| read.generation))
            .bind(each(&changes, |(_, next)| next.state))
            .bind(each(&changes, |(_, next)| next.wanted))
            .bind(each(&changes, |(_, next)| next.canonical))
            .bind(each(&changes, |(read, next)| read.state != next.state))
            .bind(each(&verdicts, |(result, _)| *result))
            .bind(each(&verdicts, |(_, verdict)| *verdict))
            .bind(marks)
            .bind(each(&failures, |(batch, _)| *batch))
            .bind(each(&failures, |(_, result)| *result))
            .bind(each(&changes, |(read, _)| read.states.contains(&ResultState::Recalled)));
        self.column(statement).await
    }

    /// Records why these workunits are still due.
    pub async fn note_transition_error(&self, ids: &[WorkunitId], error: &str) -> Result<()> {
        let sql = "UPDATE transition_due SET last_error = $2
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM transition_due WHERE workunit_id = ANY($1) FOR UPDATE SKIP LOCKED))";
        self.execute(query_as(sql).bind(ids).bind(error)).await
    }
}

//! Workunits that are due: found, read, and written back under a generation check.

use muster_model::{
    AppId, BatchId, Credit, Digest, LaneId, ResultId, ResultState, Target, Track, Urgency, Verdict, WorkunitId,
    WorkunitState,
};
use muster_proto::{Finding, StoredFile};
use sqlx::query_as;

use crate::{Result, Store, each};

/// A workunit on which this many attempts have failed is parked.
const MAX_FAULTS: i32 = 3;

/// A workunit and its results, as of one moment.
#[derive(Debug, sqlx::FromRow)]
pub struct DueWorkunit {
    pub id: WorkunitId,
    pub batch_id: BatchId,
    pub lane_id: LaneId,
    pub state: WorkunitState,
    pub wanted: i16,
    pub canonical_result_id: Option<ResultId>,
    #[sqlx(try_from = "i64")]
    pub track: Track,
    pub alone: bool,
    pub parked: bool,
    /// The generation of the catalogue.
    pub catalogue: i64,
    served_targets: Option<Vec<i64>>,
    generation: i32,
    marks: Vec<i64>,
    result_ids: Vec<ResultId>,
    states: Vec<ResultState>,
    verdicts: Vec<Verdict>,
    straggling: Vec<bool>,
    outputs: Vec<Option<Vec<u8>>>,
}

impl DueWorkunit {
    /// In order of sending, each with whether it straggles.
    pub fn results(&self) -> impl Iterator<Item = (ResultId, ResultState, Verdict, bool)> {
        (0..self.result_ids.len()).map(|i| (self.result_ids[i], self.states[i], self.verdicts[i], self.straggling[i]))
    }

    /// One for each of the app's `count` outputs, with no content.
    pub fn outputs_of(&self, result: ResultId, count: usize) -> Vec<StoredFile> {
        let packed = self.result_ids.iter().position(|&id| id == result).and_then(|i| self.outputs[i].as_deref());
        let mut files = vec![StoredFile::default(); count];
        for (position, digest) in
            Digest::unpack_placed(packed.unwrap_or_default()).filter(|(position, _)| *position < count)
        {
            files[position].digest = Some(digest.into());
        }
        files
    }

    /// Those of its own and its batch's targets that have had a copy, other than teams.
    pub fn served_targets(&self) -> impl Iterator<Item = Target> {
        self.served_targets.iter().flatten().filter_map(|&code| code.try_into().ok())
    }
}

/// What is to become of a due workunit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transition {
    pub state: WorkunitState,
    pub wanted: i16,
    pub canonical: Option<ResultId>,
    /// Only those that change.
    pub verdicts: Vec<(ResultId, Verdict)>,
    /// Every result that has gone wrong so far.
    pub failures: Vec<ResultId>,
    pub urgency: Urgency,
    /// Nothing is left that further copies would have to agree with.
    pub frees_bond: bool,
    /// Results in progress that it has ended without.
    pub unneeded: Vec<ResultId>,
    pub findings: Vec<(ResultId, Finding)>,
    /// The app whose assimilator is to be handed it.
    pub deliver_for: Option<AppId>,
}

impl Store {
    /// Ends up to `limit` results that are past their deadline, and gives their workunits.
    pub async fn time_out(&self, limit: usize) -> Result<Vec<WorkunitId>> {
        self.column(
            query_as(include_str!("sql/time_out.sql")).bind(limit as i64).bind(crate::outages::MAX_SILENCE_SECONDS),
        )
        .await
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
        let findings = Vec::from_iter(changes.iter().flat_map(|(_, next)| &next.findings));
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
            .bind(each(&changes, |(read, _)| read.states.contains(&ResultState::Recalled)))
            .bind(each(&changes, |(_, next)| next.urgency as i64))
            .bind(each(&changes, |(_, next)| next.frees_bond))
            .bind(each(&changes, |(_, next)| next.deliver_for))
            .bind(each(&findings, |(result, _)| *result))
            .bind(each(&findings, |(_, finding)| finding.runtime_outlier))
            .bind(each(&findings, |(_, finding)| finding.credit.map(Credit::from_credits)))
            .bind(each(&findings, |(_, finding)| finding.remark.as_str()))
            .bind(Vec::from_iter(changes.iter().flat_map(|(_, next)| &next.unneeded)));
        self.column(statement).await
    }

    /// Keeps the sweep from these workunits for so many seconds.
    pub async fn hold_due(&self, ids: &[WorkunitId], seconds: f64) -> Result<()> {
        let sql = "UPDATE transition_due SET sweep_at = greatest(sweep_at, now() + $2 * interval '1 second')
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM transition_due WHERE workunit_id = ANY($1) FOR UPDATE SKIP LOCKED))";
        self.execute(query_as(sql).bind(ids).bind(seconds)).await
    }

    /// Records why these workunits are still due, and when to try again. After a few faults that is never.
    /// With no `error`, a workunit that is parked has its newer marks parked too.
    pub async fn put_off(&self, ids: &[WorkunitId], error: Option<&str>, is_fault: bool) -> Result<()> {
        let sql = "UPDATE transition_due SET last_error = coalesce($2, last_error), faults = faults + $3::boolean::integer,
                sweep_at = CASE WHEN $2 IS NULL OR sweep_at = 'infinity' OR faults + $3::integer >= $4 THEN 'infinity'
                                ELSE now() + (1 << least(attempts, 7)) * interval '1 second' END
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM transition_due WHERE workunit_id = ANY($1) FOR UPDATE SKIP LOCKED))";
        self.execute(query_as(sql).bind(ids).bind(error).bind(is_fault).bind(MAX_FAULTS)).await
    }
}

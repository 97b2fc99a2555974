//! Puts workunits to the validator, and reads its rulings.

use muster_model::{ResultId, Verdict};
use muster_proto::{Candidate, Case, JudgeRequest, validator_service_client::ValidatorServiceClient};
use muster_runtime::{Peer, call};
use muster_store::transitions::DueWorkunit;
use tonic::Status;

use crate::machine::{Ruling, Workunit};

/// The case to put to the validator, if the workunit has one.
pub fn case(read: &DueWorkunit, workunit: &Workunit, output_count: usize) -> Option<Case> {
    let candidate =
        |id: ResultId| Candidate { result_id: id.0, outputs: read.outputs_of(id).map(Into::into).collect() };
    let candidates: Vec<Candidate> = workunit.to_judge().into_iter().map(candidate).collect();
    (!candidates.is_empty()).then(|| Case {
        quorum: workunit.rules.quorum,
        output_count: output_count as u32,
        candidates,
        canonical: workunit.canonical.map(candidate),
    })
}

/// One ruling for each case.
pub async fn judge(validator: &Peer, cases: Vec<Case>) -> Result<Vec<Ruling>, Status> {
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<Vec<ResultId>> = cases
        .iter()
        .map(|case| case.candidates.iter().map(|candidate| ResultId(candidate.result_id)).collect())
        .collect();
    let rulings = call!(validator, ValidatorServiceClient::judge, JudgeRequest { cases }).await?.rulings;
    let read: Option<Vec<_>> = ids.iter().enumerate().map(|(at, ids)| read(ids, rulings.get(at)?)).collect();
    read.ok_or_else(|| Status::internal("the validator's rulings do not fit the cases"))
}

fn read(candidates: &[ResultId], ruling: &muster_proto::Ruling) -> Option<Ruling> {
    let verdict = |verdict| match verdict {
        muster_proto::Verdict::Valid => Some(Verdict::Valid),
        muster_proto::Verdict::Invalid => Some(Verdict::Invalid),
        muster_proto::Verdict::Inconclusive => Some(Verdict::Inconclusive),
        muster_proto::Verdict::Unusable => Some(Verdict::Unusable),
        muster_proto::Verdict::Unspecified => None,
    };
    let verdicts: Vec<_> = candidates.iter().copied().zip(ruling.verdicts().filter_map(verdict)).collect();
    let canonical = ruling.canonical_result_id.map(ResultId);
    let whole =
        verdicts.len() == candidates.len() && canonical.is_none_or(|id| verdicts.contains(&(id, Verdict::Valid)));
    whole.then_some(Ruling { verdicts, canonical })
}

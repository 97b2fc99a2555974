//! Puts workunits to the validator, and reads its rulings.

use muster_hooks::{Setback, time_limit};
use muster_model::{AppSettings, ResultId, Verdict};
use muster_proto::{
    Candidate, Case, Finding, JudgeRequest, Validation, validator_service_client::ValidatorServiceClient,
};
use muster_runtime::{Peer, call};
use muster_store::transitions::DueWorkunit;
use tonic::Status;

use crate::machine::{Ruling, Workunit};

/// A ruling, and what the validator found of each copy if more than digests decided.
pub type Judgement = Result<(Ruling, Vec<(ResultId, Finding)>), Setback>;

/// The case to put to the validator, if the workunit has one. It has a validation unless digests alone decide, and
/// must then be filled in. `own` are the settings of its batch, and `live` those of its app.
pub fn case(read: &DueWorkunit, workunit: &Workunit, own: &AppSettings, live: &AppSettings) -> Option<Case> {
    let by_digests = own.errand.is_some() || live.compares_bytes() && !live.validation.ignore_gzip_headers;
    let validation = (!by_digests).then(|| live.validation.clone());
    let candidate = |id: ResultId| Candidate {
        result_id: id.0,
        outputs: read.outputs_of(id, own.outputs.len()),
        ..Candidate::default()
    };
    let successes = workunit.to_judge().into_iter().map(candidate);
    let failures = workunit
        .unchecked_failures()
        .filter(|_| validation.as_ref().is_some_and(|validation| validation.check_failures));
    let candidates = Vec::from_iter(successes.chain(failures.map(|id| Candidate { failed: true, ..candidate(id) })));
    (!candidates.is_empty()).then(|| Case {
        quorum: workunit.quorum(),
        outputs: own.outputs.iter().map(Into::into).collect(),
        candidates,
        canonical: workunit.canonical.map(candidate),
        validation,
        job: String::new(),
    })
}

/// One for each case.
pub async fn judge(validator: &Peer, cases: Vec<Case>) -> Result<Vec<Judgement>, Status> {
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let steps = |case: &Case, Validation { timeout_seconds, .. }: &Validation| {
        time_limit(*timeout_seconds) * (case.candidates.len() as u32 + 1).pow(2)
    };
    let validator =
        validator.with_more_time(cases.iter().filter_map(|case| Some(steps(case, case.validation.as_ref()?))).sum());
    // The audit takes a valid result with no finding to have all the bytes of the canonical one.
    let asked = Vec::from_iter(cases.iter().map(|case| {
        (
            Vec::from_iter(case.candidates.iter().map(|candidate| ResultId(candidate.result_id))),
            case.outputs.iter().any(|output| output.unchecked),
        )
    }));
    let rulings = call!(validator, ValidatorServiceClient::judge, JudgeRequest { cases }).await?.rulings;
    if rulings.len() != asked.len() {
        return Err(Status::internal("the validator's rulings do not fit the cases"));
    }
    Ok(asked.into_iter().zip(rulings).map(|((ids, is_partial), ruling)| read(&ids, is_partial, ruling)).collect())
}

fn read(candidates: &[ResultId], is_partial: bool, mut ruling: muster_proto::Ruling) -> Judgement {
    if !ruling.fault.is_empty() {
        return Err(Setback::Fault(ruling.fault));
    }
    if !ruling.later.is_empty() {
        return Err(Setback::Later(ruling.later));
    }
    let verdict = |verdict| match verdict {
        muster_proto::Verdict::Valid => Some(Verdict::Valid),
        muster_proto::Verdict::Invalid => Some(Verdict::Invalid),
        muster_proto::Verdict::Inconclusive => Some(Verdict::Inconclusive),
        muster_proto::Verdict::Unusable => Some(Verdict::Unusable),
        muster_proto::Verdict::HostFault => Some(Verdict::HostFault),
        muster_proto::Verdict::Unchecked => Some(Verdict::Unchecked),
        muster_proto::Verdict::Unspecified => None,
    };
    let verdicts: Vec<_> = candidates.iter().copied().zip(ruling.verdicts().filter_map(verdict)).collect();
    let canonical = ruling.canonical_result_id.map(ResultId);
    if verdicts.len() != candidates.len() || canonical.is_some_and(|id| !verdicts.contains(&(id, Verdict::Valid))) {
        return Err(Setback::Fault("the validator's ruling does not fit the case".into()));
    }
    if is_partial {
        ruling.findings.resize_with(candidates.len(), Finding::default);
    }
    Ok((Ruling { verdicts, canonical }, candidates.iter().copied().zip(ruling.findings).collect()))
}

//! The validator: finds a quorum among a workunit's copies. Stateless.
//!
//! It goes by the stored bytes, or the digests that the gateway computed from them, and never by what a host reports.

mod comparisons;
mod examiner;
pub mod quorum;

pub use examiner::Examiner;
use muster_files::Files;
use muster_hooks::{Scripts, Servers, Setback, Stage};
use muster_proto::{
    Candidate, Case, Finding, JudgeRequest, JudgeResponse, Quality, Ruling, Validation, Verdict, stub,
    validator_service_server::{ValidatorService, ValidatorServiceServer},
};
use tonic::{Request, Response, Status};

pub struct Validator {
    files: Files,
    scripts: Scripts,
    servers: Servers,
}

pub fn start(files: Files, scripts: Scripts) -> ValidatorServiceServer<Validator> {
    stub!(ValidatorServiceServer, Validator { files, scripts, servers: Servers::default() })
}

#[tonic::async_trait]
impl ValidatorService for Validator {
    async fn judge(&self, request: Request<JudgeRequest>) -> Result<Response<JudgeResponse>, Status> {
        let mut rulings = Vec::new();
        for case in &request.get_ref().cases {
            rulings.push(match &case.validation {
                None => by_digests(case),
                Some(validation) => self.by_content(case, validation).await.unwrap_or_else(|setback| match setback {
                    Setback::Later(later) => Ruling { later, ..Ruling::default() },
                    Setback::Fault(fault) => Ruling { fault, ..Ruling::default() },
                }),
            });
        }
        Ok(Response::new(JudgeResponse { rulings }))
    }
}

fn is_whole(case: &Case, copy: &Candidate) -> bool {
    copy.outputs.len() == case.outputs.len()
        && case.outputs.iter().zip(&copy.outputs).all(|(spec, file)| spec.optional || file.digest.is_some())
}

fn same_digests(case: &Case, a: &Candidate, b: &Candidate) -> bool {
    case.outputs
        .iter()
        .zip(a.outputs.iter().zip(&b.outputs))
        .all(|(spec, (a, b))| spec.unchecked || a.digest == b.digest)
}

/// The candidates, and then the canonical copy if there is one.
fn copies(case: &Case) -> impl Iterator<Item = &Candidate> {
    case.candidates.iter().chain(&case.canonical)
}

fn ruling(case: &Case, qualities: &[Quality], agree: impl Fn(usize, usize) -> bool) -> Ruling {
    let (verdicts, chosen) = quorum::rule(case.quorum as usize, qualities, case.canonical.is_some(), agree);
    Ruling {
        verdicts: verdicts.into_iter().map(i32::from).collect(),
        canonical_result_id: chosen.map(|at| case.candidates[at].result_id),
        ..Ruling::default()
    }
}

fn by_digests(case: &Case) -> Ruling {
    let qualities = Vec::from_iter(
        case.candidates.iter().map(|copy| if is_whole(case, copy) { Quality::Unspecified } else { Quality::Bad }),
    );
    let copies = Vec::from_iter(copies(case));
    ruling(case, &qualities, |a, b| same_digests(case, copies[a], copies[b]))
}

impl Validator {
    async fn by_content(&self, case: &Case, validation: &Validation) -> Result<Ruling, Setback> {
        let (stage, names) = (Stage::new()?, Vec::from_iter(case.outputs.iter().map(|output| output.name.clone())));
        let examiner = Examiner {
            validation,
            outputs: &case.outputs,
            scripts: &self.scripts,
            servers: &self.servers,
            folder: stage.path(),
        };
        let mut local = Vec::new();
        for copy in copies(case) {
            local.push(stage.add(&self.files, &case.job, &names, copy).await?);
        }

        let mut findings = Vec::new();
        for (copy, local) in case.candidates.iter().zip(&local) {
            findings.push(match local {
                _ if !copy.failed && !is_whole(case, copy) => {
                    Finding { quality: Quality::Bad.into(), ..Finding::default() }
                }
                Some(local) => examiner.check(local).await?,
                None => Finding::default(),
            });
        }
        let quality = |(copy, finding): (&Candidate, &Finding)| {
            if copy.failed && finding.quality() != Quality::HostFault { Quality::Bad } else { finding.quality() }
        };
        let qualities = Vec::from_iter(case.candidates.iter().zip(&findings).map(quality));

        let (copies, mut agreeing, mut unknown) = (Vec::from_iter(copies(case)), Vec::new(), Vec::new());
        for (a, b) in quorum::pairs(&qualities, case.canonical.is_some()) {
            let agree = match (&local[a], &local[b]) {
                (Some(first), Some(second)) => examiner.compare(first, second).await?,
                _ => {
                    unknown.push(a);
                    same_digests(case, copies[a], copies[b])
                }
            };
            agreeing.extend(agree.then_some((a, b)));
        }
        let mut ruling = ruling(case, &qualities, |a, b| agreeing.contains(&(a, b)));
        for (at, verdict) in ruling.verdicts.iter_mut().enumerate() {
            // Other bytes might have agreed, had the files still been there to compare.
            if *verdict == Verdict::Invalid as i32 && unknown.contains(&at)
                || *verdict == Verdict::Unusable as i32 && copies[at].failed
            {
                *verdict = Verdict::Unchecked.into();
            }
        }
        Ok(Ruling { findings, ..ruling })
    }
}

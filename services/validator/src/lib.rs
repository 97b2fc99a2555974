//! The validator: finds a quorum among a workunit's outputs. Stateless.
//!
//! Outputs are compared by the digests that the gateway computed from the uploaded bytes, never by what a host reports.

use muster_proto::{
    Candidate, Case, JudgeRequest, JudgeResponse, Ruling, Verdict, stub,
    validator_service_server::{ValidatorService, ValidatorServiceServer},
};
use tonic::{Request, Response, Status};

pub struct Validator;

pub fn start() -> ValidatorServiceServer<Validator> {
    stub!(ValidatorServiceServer, Validator)
}

#[tonic::async_trait]
impl ValidatorService for Validator {
    async fn judge(&self, request: Request<JudgeRequest>) -> Result<Response<JudgeResponse>, Status> {
        Ok(Response::new(JudgeResponse { rulings: request.get_ref().cases.iter().map(judge).collect() }))
    }
}

fn judge(case: &Case) -> Ruling {
    let is_usable = |candidate: &&Candidate| candidate.outputs.len() == case.output_count as usize;
    let usable: Vec<&Candidate> = case.candidates.iter().filter(is_usable).collect();
    let chosen = if case.canonical.is_none() { choose(&usable, case.quorum as usize) } else { None };
    let answer = case.canonical.as_ref().or(chosen);
    let verdict = |candidate| match answer {
        _ if !is_usable(&candidate) => Verdict::Unusable,
        None => Verdict::Inconclusive,
        Some(answer) if answer.outputs == candidate.outputs => Verdict::Valid,
        Some(_) => Verdict::Invalid,
    };
    Ruling {
        verdicts: case.candidates.iter().map(|candidate| verdict(candidate).into()).collect(),
        canonical_result_id: chosen.map(|candidate| candidate.result_id),
    }
}

/// The earliest of the largest set of candidates that agree, if they are more than half a quorum and no other set is
/// as large. With a quorum of one nothing is checked, so the first will do.
fn choose<'a>(usable: &[&'a Candidate], quorum: usize) -> Option<&'a Candidate> {
    let support = |candidate: &Candidate| usable.iter().filter(|other| other.outputs == candidate.outputs).count();
    let most = usable.iter().map(|candidate| support(candidate)).max()?;
    let leaders: Vec<_> = usable.iter().filter(|candidate| support(candidate) == most).collect();
    let undisputed = leaders.len() == most || quorum == 1;
    (usable.len() >= quorum && most > quorum / 2 && undisputed).then(|| *leaders[0])
}

#[cfg(test)]
mod tests {
    use muster_model::Digest;
    use proptest::prelude::*;

    use super::*;

    /// A letter is an output; a dash is a missing one.
    fn candidates(outputs: &str) -> Vec<Candidate> {
        let digest = |letter: u8| (letter != b'-').then(|| Digest::of(&[letter]).into());
        (0..)
            .zip(outputs.bytes())
            .map(|(result_id, letter)| Candidate { result_id, outputs: Vec::from_iter(digest(letter)) })
            .collect()
    }

    fn ruling(quorum: u32, canonical: &str, outputs: &str) -> (String, Option<i64>) {
        let case =
            Case { quorum, output_count: 1, candidates: candidates(outputs), canonical: candidates(canonical).pop() };
        let ruling = judge(&case);
        let letter = |verdict| match verdict {
            Verdict::Valid => 'v',
            Verdict::Invalid => 'x',
            Verdict::Inconclusive => '?',
            Verdict::Unusable | Verdict::Unspecified => '-',
        };
        (ruling.verdicts().map(letter).collect(), ruling.canonical_result_id)
    }

    #[test]
    fn quorums() {
        for (case, quorum, canonical, outputs, verdicts, chosen) in [
            ("two agree", 2, "", "aa", "vv", Some(0)),
            ("two differ", 2, "", "ab", "??", None),
            ("the wrong one loses", 2, "", "baa", "xvv", Some(1)),
            ("a tie settles nothing", 2, "", "abba", "????", None),
            ("the larger side wins", 2, "", "aabbb", "xxvvv", Some(2)),
            ("missing outputs do not agree", 2, "", "--", "--", None),
            ("a missing output does not make up the number", 3, "", "aa-", "??-", None),
            ("two of three", 3, "", "aba", "vxv", Some(0)),
            ("two of four are too few", 4, "", "aabc", "????", None),
            ("alone", 1, "", "ab", "vx", Some(0)),
            ("late copies meet the answer", 2, "a", "bba", "xxv", None),
        ] {
            assert_eq!(ruling(quorum, canonical, outputs), (verdicts.into(), chosen), "{case}");
        }
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn order_does_not_change_verdicts(quorum in 2..5_u32, outputs in "[abc-]{0,7}") {
            let (forward, chosen) = ruling(quorum, "", &outputs);
            let (backward, _) = ruling(quorum, "", &outputs.chars().rev().collect::<String>());
            prop_assert_eq!(&forward, &backward.chars().rev().collect::<String>());
            prop_assert_eq!(chosen.is_some(), forward.matches('v').count() > quorum as usize / 2);
        }
    }
}

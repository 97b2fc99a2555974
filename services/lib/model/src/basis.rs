//! What a ledger entry was worked out from. Entries keep this for good, so it can only grow.

use serde::{Deserialize, Serialize};

use crate::{CREDIT_PER_OPERATION, ResultId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Operations, from hosts' claims or from what is typical.
    Work {
        estimate: f64,
        ratio: f64,
        claims: Vec<Claim>,
        combined: Combination,
        operations: f64,
    },
    Fixed,
    Assigned,
    Nothing,
    /// The job had been paid already.
    Late {
        canonical: ResultId,
    },
    Trickle {
        claimed_seconds: f64,
        seconds: f64,
        flops: f64,
    },
}

/// What one valid copy's running time comes to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub result: ResultId,
    pub seconds: f64,
    pub peak: f64,
    pub version_scale: f64,
    pub host_scale: f64,
    /// After any cap, or the typical figure for a claim that cannot be scaled.
    pub operations: f64,
    /// How many times it enters the combination.
    pub weight: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combination {
    Pegged,
    Low,
    Typical,
}

impl Basis {
    /// The arithmetic, a step a line.
    pub fn steps(&self) -> Vec<String> {
        let priced = |operations: f64| {
            format!(
                "{operations:.6e} operations at 200 for a GFLOPS-day come to {:.6}.",
                operations * CREDIT_PER_OPERATION
            )
        };
        match self {
            Self::Fixed => vec!["The job has a fixed credit.".into()],
            Self::Assigned => vec!["The validator assigned this to the canonical copy.".into()],
            Self::Nothing => vec!["Valid copies of this job earn no credit.".into()],
            Self::Late { canonical } => {
                vec![format!("It came after the quorum, and earns what result {canonical} did.")]
            }
            Self::Trickle { claimed_seconds, seconds, flops } => vec![
                format!(
                    "A trickle claims {claimed_seconds} s, of which {seconds:.3} s can have passed unpaid, at \
                     {flops:.4e} FLOPS."
                ),
                priced(seconds * flops),
            ],
            Self::Work { estimate, ratio, claims, combined, operations } => {
                let claim =
                    |&Claim { result, seconds, peak, version_scale, host_scale, operations, weight }: &Claim| {
                        let product = seconds * peak * version_scale * host_scale;
                        let taken = if (product - operations).abs() > 1e-9 * product {
                            format!(", taken as {operations:.6e}")
                        } else {
                            String::new()
                        };
                        let counts = ["does not count", "counts", "counts twice"][usize::from(weight.min(2))];
                        format!(
                            "Result {result}: {seconds:.3} s x {peak:.4e} FLOPS x {version_scale:.4} for its version \
                             x {host_scale:.4} for its host = {product:.6e}{taken}; it {counts}."
                        )
                    };
                let combined = match combined {
                    Combination::Pegged => {
                        "Those that count are averaged, with more weight the nearer each is to the typical figure."
                    }
                    Combination::Low => "Those that count are averaged, with more weight the lower each is.",
                    Combination::Typical => "No claim is borne out, so the typical figure is paid.",
                };
                let typical = format!(
                    "Typical: an estimate of {estimate:.6e} x {ratio:.4} for the app = {:.6e} operations.",
                    estimate * ratio
                );
                [typical]
                    .into_iter()
                    .chain(claims.iter().map(claim))
                    .chain([combined.into(), priced(*operations)])
                    .collect()
            }
        }
    }
}

//! Which job and version a host may have, and why not. No I/O, no clock and no randomness of its own.
//!
//! An [`Applicant`] is one host at one contact. It has an [`Offer`] for each version that it can run, and a lane
//! gives a [`Fit`] if one of those passes every rule within what is left of its [`Budget`]. Whose turn it is, is for
//! the queues to say.

mod advice;
mod applicant;
mod budget;
mod deadlines;
mod expression;
pub mod facts;
mod fit;
mod hardware;
mod offer;
mod plan_class;
pub mod policy;
mod refusal;
mod rulebook;
mod score;
pub mod stragglers;
#[cfg(test)]
mod tests;

pub use advice::Advice;
pub use applicant::{Applicant, Dossier, availability};
pub use budget::{Budget, MAX_TASKS_PER_REPLY};
pub use facts::Facts;
pub use fit::{Fit, keeps_one_version};
pub use offer::{Offer, Program};
pub use plan_class::{PlanClass, Usage};
pub use policy::Policy;
pub use refusal::Refusal;
pub use rulebook::Rulebook;

/// Hosts give zero for what they do not know.
fn or(value: f64, unknown: f64) -> f64 {
    if value > 0.0 { value } else { unknown }
}

const MIB: f64 = (1 << 20) as f64;

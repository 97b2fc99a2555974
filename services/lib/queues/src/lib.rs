//! Capacity queues for a fleet that pulls. No I/O and no clock.
//!
//! A [`Spec`] is what an operator writes, and a [`Tree`] is one that has been checked. A [`Book`] holds one ledger's
//! usage and demand, and answers the two questions of dispatch: whose turn it is, and whether a limit refuses a task.
//! Limits are worked out in integers. Order is by work, which only has to be compared, so it uses floats.

pub mod admission;
mod book;
pub mod census;
pub mod hadoop;
mod limits;
mod reclaim;
mod shares;
mod spec;
mod standing;
#[cfg(test)]
mod tests;
mod tree;

pub use book::*;
pub use limits::*;
pub use shares::*;
pub use spec::*;
pub use tree::*;

//! The scheduler's rules, as pure functions. All that a host says is a claim, and is bounded before use.

mod fit;
mod reports;

pub use fit::*;
pub use reports::*;

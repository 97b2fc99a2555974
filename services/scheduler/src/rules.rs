//! The rules of a contact, as pure functions; those that choose work are in `muster_dispatch`.
//! All that a host says is a claim, and is bounded before use.

mod keys;
mod reports;

pub use keys::*;
pub use reports::*;

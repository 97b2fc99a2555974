//! BOINC's wire formats and signatures. No I/O.
//!
//! What clients send only resembles XML, and they read replies with a token scanner, so neither direction can use
//! an XML library.

pub mod command_line;
pub mod keys;
pub mod reply;
pub mod request;
mod scan;
pub mod upload;
pub mod web;
mod write;

pub use scan::Malformed;
pub use write::Hex;

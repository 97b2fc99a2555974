//! BOINC's wire formats and signatures. No I/O.
//!
//! What clients send only resembles XML, and they read replies with a token scanner, so neither direction can use
//! an XML library. Operators' files and submitters' requests are near enough to XML for one.

pub mod command_line;
pub mod keys;
pub mod managers;
pub mod preferences;
pub mod remote;
pub mod reply;
pub mod request;
mod scan;
pub mod statistics;
pub mod template;
pub mod tree;
pub mod upload;
pub mod web;
mod write;

pub use scan::Malformed;
pub use write::Hex;

/// A kind of GPU as Muster, a request and a reply each name it.
struct GpuKind {
    processor: &'static str,
    element: &'static str,
    reply_type: &'static str,
}

const GPU_KINDS: [GpuKind; 4] = [
    GpuKind { processor: "nvidia", element: "coproc_cuda", reply_type: "NVIDIA" },
    GpuKind { processor: "amd", element: "coproc_ati", reply_type: "ATI" },
    GpuKind { processor: "intel_gpu", element: "coproc_intel_gpu", reply_type: "intel_gpu" },
    GpuKind { processor: "apple_gpu", element: "coproc_apple_gpu", reply_type: "apple_gpu" },
];

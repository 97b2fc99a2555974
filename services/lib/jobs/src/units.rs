//! Sizes and times, as people write them.

use std::{str::FromStr, time::Duration};

use muster_proto::Resources;
use serde::Deserialize;

/// The speed at which a runtime is meant.
const REFERENCE_FLOPS: f64 = 1e9;

/// Bytes, written with a unit.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A bare 512 more likely means MiB than bytes, and a comma may be either kind of mark.
        let plain = text.trim().ends_with(char::is_alphabetic) && !text.contains(',');
        let bytes = parse_size::parse_size(text.trim()).ok().filter(|&bytes| plain && bytes > 0);
        bytes.map(Self).ok_or_else(|| format!("{text:?} is not a size with a unit, such as 512MiB or 1.5GB"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // To humantime, "M" is a month.
        let span = humantime::parse_duration(&text.trim().to_lowercase()).ok().filter(|span| !span.is_zero());
        span.map(Self).ok_or_else(|| format!("{text:?} is not a time with a unit, such as 90s, 2h or 7d"))
    }
}

macro_rules! from_string {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
from_string!(Size, Span);

pub fn resources(runtime: Option<Span>, memory: Option<Size>, disk: Option<Size>) -> Resources {
    Resources {
        fpops: runtime.map_or(0.0, |runtime| runtime.0.as_secs_f64() * REFERENCE_FLOPS),
        memory_bytes: memory.map_or(0, |size| size.0),
        disk_bytes: disk.map_or(0, |size| size.0),
    }
}

/// Rounded up, and 0 if it is not given.
pub fn seconds(span: Option<Span>) -> u32 {
    span.map_or(0, |span| span.0.as_secs_f64().ceil() as u32)
}

pub fn runtime(resources: &Resources) -> Duration {
    Duration::from_secs_f64(resources.fpops / REFERENCE_FLOPS)
}

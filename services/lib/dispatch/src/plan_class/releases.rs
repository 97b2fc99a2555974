//! Numbers for the releases that hosts describe in words. Each is 0 if it cannot be told.

use muster_proto::HostInfo;

/// The dotted numbers with which `text` begins, each times its weight.
fn weighed(text: &str, weights: &[u64]) -> u64 {
    let digits = text.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    digits.split('.').zip(weights).map(|(part, weight)| part.parse::<u32>().map_or(0, u64::from) * weight).sum()
}

/// 7.0.14 is 70014.
pub fn three_part(text: &str) -> u64 {
    weighed(text, &[10_000, 100, 1])
}

fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker).map(|(_, rest)| rest)
}

/// The kernel's, or Windows's own.
pub fn os(host: &HostInfo) -> u64 {
    if host.os.contains("Windows") {
        host.os_version.rsplit_once('(').map_or(0, |(_, rest)| weighed(rest, &[100_000_000, 1_000_000, 100, 1]))
    } else {
        three_part(after(&host.os_version, "[").unwrap_or(&host.os_version))
    }
}

pub fn android(host: &HostInfo) -> u64 {
    after(&host.os_version, "(Android").map_or(0, three_part)
}

pub fn libc(host: &HostInfo) -> u64 {
    after(&host.os_version, "|libc").map_or(0, |rest| weighed(rest, &[100, 1]))
}

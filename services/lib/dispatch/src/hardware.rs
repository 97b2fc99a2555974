//! Classes of hosts that can be expected to compute alike.

use muster_proto::{HostInfo, Redundancy};

const SYSTEMS: [(&str, u16); 5] =
    [("linux", 256), ("windows", 384), ("darwin", 512), ("freebsd", 640), ("android", 768)];
const X86: u16 = 2;
const POWER_PC: u16 = 4;
const ARM: u16 = 22;

/// The first entry whose words are all in the model counts.
const INTEL: &[(&[&str], u16)] = &[
    (&["xeon"], 11),
    (&["celeron", " m "], 18),
    (&["celeron", " d "], 17),
    (&["celeron", "iii"], 15),
    (&["celeron"], 12),
    (&["core"], 21),
    (&["pentium", "iii"], 15),
    (&["pentium", "ii"], 14),
    (&["pentium", " 4 "], 16),
    (&["pentium", " d "], 17),
    (&["pentium", " m "], 18),
    (&["pentium"], 13),
    (&[], X86),
];
const AMD: &[(&[&str], u16)] = &[
    (&["duron"], 6),
    (&["opteron"], 8),
    (&["sempron"], 7),
    (&["turion"], 20),
    (&["athlon", "xp"], 10),
    (&["athlon", "mp"], 19),
    (&["athlon", "64"], 9),
    (&["athlon"], 5),
    (&[], 3),
];

/// 0 if nothing is asked, and `None` for a host that belongs to no class.
pub fn class(host: &HostInfo, redundancy: Redundancy) -> Option<u16> {
    if redundancy == Redundancy::Unspecified {
        return Some(0);
    }
    let [os, vendor, model] =
        [&host.os, &host.cpu_vendor, &host.cpu_model].map(|text| format!(" {} ", text.to_lowercase()));
    let system = SYSTEMS.iter().find(|(name, _)| os.contains(name))?.1;
    let family = |table: &[(&[&str], u16)]| match redundancy {
        Redundancy::Fine => {
            table.iter().find(|(words, _)| words.iter().all(|word| model.contains(word))).map(|(_, code)| *code)
        }
        _ => Some(X86),
    };
    let processor = if vendor.contains("intel") {
        family(INTEL)?
    } else if vendor.contains("amd") {
        family(AMD)?
    } else if vendor.contains("macintosh") {
        POWER_PC
    } else if ["arm", "apple"].iter().any(|word| vendor.contains(word) || model.contains(word)) {
        ARM
    } else {
        return None;
    };
    Some(system + processor)
}

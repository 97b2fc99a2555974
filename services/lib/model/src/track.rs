//! Tracks: the parts of a lane, by what earlier copies have done to its workunits.

use crate::VersionId;

/// What a workunit's first copy ties the others to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Bond(pub i64);

impl Bond {
    pub const NONE: Self = Self(0);
    const HARDWARE_CLASSES: i64 = 1024;

    /// `hardware_class` is 0 if any will do.
    pub fn new(version: Option<VersionId>, hardware_class: u16) -> Self {
        Self(version.map_or(0, |id| id.0) * Self::HARDWARE_CLASSES + i64::from(hardware_class))
    }

    pub fn version(self) -> Option<VersionId> {
        Some(self.0 / Self::HARDWARE_CLASSES).filter(|&id| id > 0).map(VersionId)
    }
}

/// Why a workunit wants a copy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Urgency {
    #[default]
    Usual,
    /// An earlier one has failed, or disagrees.
    Retry,
    /// An earlier one is slow, and holds up the end of its batch.
    Straggler,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Track {
    pub bond: Bond,
    pub urgency: Urgency,
}

/// The stored form, which the SQL and the cache's script take apart too.
impl From<Track> for i64 {
    fn from(track: Track) -> Self {
        track.bond.0 * 4 + track.urgency as i64
    }
}

impl From<i64> for Track {
    fn from(code: i64) -> Self {
        let urgency = match code % 4 {
            1 => Urgency::Retry,
            2 => Urgency::Straggler,
            _ => Urgency::Usual,
        };
        Self { bond: Bond(code / 4), urgency }
    }
}

//! Targets, and the key by which a workunit is found for particular hosts.

use std::{fmt, str::FromStr};

use muster_proto as proto;
use serde::{Deserialize, Serialize};

use crate::{HostId, Sha256, TeamId, VolunteerId};

/// The only hosts that may run something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "i64", try_from = "i64")]
pub enum Target {
    Host(HostId),
    Volunteer(VolunteerId),
    Team(TeamId),
}

/// A workunit's target if it has one, or else its largest sticky input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent)]
pub struct Affinity(pub i64);

impl Affinity {
    /// Below zero, where no target is. A collision only costs a download.
    pub fn of_file(sha256: &Sha256) -> Self {
        Self(i64::from_be_bytes(std::array::from_fn(|i| sha256[i])) | i64::MIN)
    }
}

impl From<Target> for Affinity {
    fn from(target: Target) -> Self {
        Self(target.into())
    }
}

/// The stored form, which the SQL function `is_for` reads too.
impl From<Target> for i64 {
    fn from(target: Target) -> Self {
        let (id, kind) = match target {
            Target::Host(id) => (id.0, 1),
            Target::Volunteer(id) => (id.0, 2),
            Target::Team(id) => (id.0, 3),
        };
        i64::from(id) * 4 + kind
    }
}

impl TryFrom<i64> for Target {
    type Error = &'static str;

    fn try_from(code: i64) -> Result<Self, Self::Error> {
        let id = (code / 4) as i32;
        match code % 4 {
            1 => Ok(Self::Host(HostId(id))),
            2 => Ok(Self::Volunteer(VolunteerId(id))),
            3 => Ok(Self::Team(TeamId(id))),
            _ => Err("not a target"),
        }
    }
}

impl From<Target> for proto::Target {
    fn from(target: Target) -> Self {
        match target {
            Target::Host(id) => Self { host_id: id.0, ..Self::default() },
            Target::Volunteer(id) => Self { volunteer_id: id.0, ..Self::default() },
            Target::Team(id) => Self { team_id: id.0, ..Self::default() },
        }
    }
}

impl TryFrom<proto::Target> for Target {
    type Error = &'static str;

    fn try_from(given: proto::Target) -> Result<Self, Self::Error> {
        match (given.host_id, given.volunteer_id, given.team_id) {
            (id @ 1.., 0, 0) => Ok(Self::Host(HostId(id))),
            (0, id @ 1.., 0) => Ok(Self::Volunteer(VolunteerId(id))),
            (0, 0, id @ 1..) => Ok(Self::Team(TeamId(id))),
            _ => Err("a target is one host, one account or one team"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(id) => write!(f, "host:{id}"),
            Self::Volunteer(id) => write!(f, "account:{id}"),
            Self::Team(id) => write!(f, "team:{id}"),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().split_once([':', ' ']).map(|(kind, id)| (kind.to_lowercase(), id.trim().parse()));
        match parts.as_ref().map(|(kind, id)| (&**kind, id)) {
            Some(("host", &Ok(id))) => Ok(Self::Host(HostId(id))),
            Some(("account" | "user" | "volunteer", &Ok(id))) => Ok(Self::Volunteer(VolunteerId(id))),
            Some(("team", &Ok(id))) => Ok(Self::Team(TeamId(id))),
            _ => Err(format!("{text:?} is not a target, such as host:12, account:3 or team:1")),
        }
    }
}

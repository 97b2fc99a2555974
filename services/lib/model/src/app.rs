//! Apps, their versions, and the snapshot of both that services work from.

use muster_proto::{Assimilation, ClientOptions, CreditRule, Placement, Validation, Validator};
use serde::{Deserialize, Serialize};

use crate::{AppId, Digest, Holder, HostId, Needs, Processor, SubmitterId, VersionId, VolunteerId};

/// An app's settings. A batch keeps a copy, so that changing the app leaves its jobs alone.
/// Validation, credit and assimilation are the exceptions: those of the app apply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppSettings {
    /// These come before each job's own.
    pub args: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<OutputSpec>,
    pub replication: Replication,
    pub needs: Needs,
    pub deadline_seconds: u32,
    pub placement: Placement,
    pub validation: Validation,
    pub credit: CreditRule,
    pub assimilation: Assimilation,
    /// Only of a batch.
    pub errand: Option<Errand>,
    /// Only of a batch: the span that submitted it, if that was traced.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace: String,
}

/// A batch that is run for the sake of the hosts that it reaches. It earns no credit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Broadcast,
    /// Of the file with this name on the host.
    Put(String),
    Get(String),
    Delete(String),
}

impl AppSettings {
    pub fn is_broadcast(&self) -> bool {
        self.errand == Some(Errand::Broadcast)
    }

    pub fn is_transfer(&self) -> bool {
        self.errand.is_some() && !self.is_broadcast()
    }

    pub fn has_assimilator(&self) -> bool {
        !self.assimilation.script.is_empty() || !self.assimilation.server.is_empty()
    }

    pub fn compares_bytes(&self) -> bool {
        matches!(self.validation.validator(), Validator::Unspecified | Validator::Bytes)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputSpec {
    pub name: String,
    pub max_bytes: u64,
    pub optional: bool,
    pub unchecked: bool,
}

impl From<&OutputSpec> for muster_proto::AppOutput {
    fn from(OutputSpec { name, max_bytes, optional, unchecked }: &OutputSpec) -> Self {
        Self { name: name.clone(), max_bytes: *max_bytes, optional: *optional, unchecked: *unchecked }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replication {
    pub quorum: u32,
    /// Sent at first; at least the quorum.
    pub copies: u32,
    pub max_errors: u32,
    pub max_successes: u32,
    pub max_copies: u32,
    pub distinct: Distinct,
    pub adaptive: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distinct {
    #[default]
    Volunteer,
    Host,
}

impl Distinct {
    pub fn holder(self, volunteer: VolunteerId, host: HostId) -> Holder {
        match self {
            Self::Volunteer => Holder(volunteer.0),
            Self::Host => Holder(host.0),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub id: AppId,
    pub owner_id: SubmitterId,
    pub name: String,
    pub settings: AppSettings,
    /// Oldest first.
    pub versions: Vec<Version>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub id: VersionId,
    pub number: u32,
    pub platform: String,
    pub plan_class: String,
    pub state: VersionState,
    pub build: Build,
    /// Follows from the plan class.
    #[serde(skip)]
    pub processor: Processor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "version_state", rename_all = "snake_case")]
pub enum VersionState {
    Active,
    Beta,
    Deprecated,
}

/// What a version is made of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    /// The first is the one that the client starts.
    pub files: Vec<VersionFile>,
    /// Whether that is the launcher, and the second the program.
    pub launched: bool,
    /// Whether they are not a program, but what a container app's wrapper runs.
    pub variant: bool,
    #[serde(default)]
    pub options: ClientOptions,
}

/// A code-signing key that the project has had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SigningKey {
    /// The public half, in BOINC's format.
    pub text: String,
    /// The signature of that text by the key before. Empty for the first.
    #[serde(with = "hex")]
    pub endorsement: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionFile {
    pub name: String,
    pub digest: Digest,
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
    pub executable: bool,
}

/// All that operators configure, as of one generation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub generation: i64,
    pub project_name: String,
    pub master_url: String,
    /// Oldest first. Empty until the first version is published.
    pub code_sign_keys: Vec<SigningKey>,
    /// Sorted by id.
    pub apps: Vec<App>,
}

impl Catalogue {
    pub fn app(&self, id: AppId) -> Option<&App> {
        self.apps.binary_search_by_key(&id, |app| app.id).ok().map(|index| &self.apps[index])
    }

    pub fn app_named(&self, name: &str) -> Option<&App> {
        self.apps.iter().find(|app| app.name == name && app.id != AppId::TRANSFERS)
    }
}

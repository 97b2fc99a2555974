//! The operator's policy, as it is written and stored. docs/dispatch.md explains each setting.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::PlanClass;

const HOUR: Duration = Duration::from_secs(3600);
const MAX_FILE_BYTES: usize = 1 << 20;

/// Declares a section in which every setting has a default.
macro_rules! section {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$attribute])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

section! { Policy {
    hosts: Hosts = Hosts::default(),
    versions: Versions = Versions::default(),
    deadlines: Deadlines = Deadlines::default(),
    limits: Limits = Limits::default(),
    retries: Retries = Retries::default(),
    stragglers: Stragglers = Stragglers::default(),
    credit: Credit = Credit::default(),
    retention: Retention = Retention::default(),
    site: Site = Site::default(),
    plan_classes: BTreeMap<String, PlanClass> = BTreeMap::new(),
    rules: Vec<Rule> = Vec::new(),
} }

section! { Hosts {
    #[serde(with = "humantime_serde")]
    request_delay: Duration = Duration::from_secs(5),
    #[serde(with = "humantime_serde")]
    min_work_interval: Duration = Duration::ZERO,
    min_client_version: u32 = 0,
    max_cpus: u32 = 256,
    anonymous_platform: bool = true,
    min_free_disk_mb: u32 = 0,
    keep_to_disk_share: bool = true,
} }

section! { Versions {
    random_factor: f64 = 1.0,
    max_speed_factor: f64 = 250.0,
    prefer_primary_platform: bool = false,
    use_statistics: bool = true,
    #[serde(with = "humantime_serde")]
    bond_patience: Duration = 6 * HOUR,
} }

section! { Deadlines {
    check: DeadlineCheck = DeadlineCheck::Sum,
    #[serde(with = "humantime_serde")]
    grace: Duration = Duration::ZERO,
} }

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadlineCheck {
    Never,
    Sum,
    Simulate,
}

section! { Limits {
    daily_quota: u32 = 500,
    gpu_multiplier: u32 = 1,
    grow_with_valid_results: bool = true,
    in_progress: Caps = Caps::default(),
    per_request: Caps = Caps::default(),
    apps: BTreeMap<String, AppLimits> = BTreeMap::new(),
} }

section! { AppLimits {
    in_progress: Caps = Caps::default(),
    per_request: Caps = Caps::default(),
} }

section! { Caps {
    total: Option<NonZeroU32> = None,
    cpu: Option<NonZeroU32> = None,
    gpu: Option<NonZeroU32> = None,
    per_cpu: Option<NonZeroU32> = None,
    per_gpu: Option<NonZeroU32> = None,
} }

section! { Retries {
    reliable_only: bool = false,
    deadline_factor: f64 = 0.5,
    #[serde(with = "humantime_serde")]
    max_turnaround: Option<Duration> = None,
} }

section! { Stragglers {
    max_extra_percent: f64 = 4.0,
    #[serde(with = "humantime_serde")]
    min_age: Duration = HOUR / 6,
} }

section! { Credit {
    max_per_result: f64 = 7.3e7,
} }

section! { Retention {
    #[serde(with = "humantime_serde")]
    delete_delay: Duration = HOUR,
    #[serde(with = "humantime_serde")]
    unused_files: Duration = 24 * HOUR,
    #[serde(with = "humantime_serde")]
    sticky_files: Duration = HOUR,
    #[serde(with = "humantime_serde")]
    orphans: Duration = 7 * 24 * HOUR,
    #[serde(with = "humantime_serde")]
    retire_after: Option<Duration> = None,
    #[serde(with = "humantime_serde")]
    purge_after: Option<Duration> = Some(30 * 24 * HOUR),
    archive: bool = true,
} }

section! { Site {
    description: String = String::new(),
    terms: String = String::new(),
    sign_up: SignUp = SignUp::Open,
    links: BTreeMap<String, String> = BTreeMap::new(),
    #[serde(with = "humantime_serde")]
    export_every: Duration = 24 * HOUR,
} }

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignUp {
    Open,
    Invitation,
    Closed,
}

/// What happens where an expression holds: either a refusal, or another estimate of speed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub when: String,
    /// What the volunteer is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refuse: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed_factor: Option<f64>,
}

impl Policy {
    pub fn from_yaml(text: &str) -> Result<Self, String> {
        if text.len() > MAX_FILE_BYTES {
            return Err("a policy may have up to 1 MiB".into());
        }
        serde_saphyr::from_str::<Option<Self>>(text).map(Option::unwrap_or_default).map_err(|error| error.to_string())
    }

    /// The same, but a file that is about something else neither opens sign-up nor has anything deleted sooner.
    pub fn replaced_by(&self, text: &str) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        struct Named {
            site: Option<BTreeMap<String, IgnoredAny>>,
            retention: Option<IgnoredAny>,
        }
        let mut new = Self::from_yaml(text)?;
        let named: Option<Named> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        let Named { site, retention } = named.unwrap_or_default();
        if !site.is_some_and(|site| site.contains_key("sign_up")) {
            new.site.sign_up = self.site.sign_up;
        }
        if retention.is_none() {
            new.retention = self.retention.clone();
        }
        Ok(new)
    }

    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("a policy has only plain values")
    }

    pub(crate) fn check_ranges(&self) -> Result<(), String> {
        let seconds = |span: Duration| span.as_secs_f64();
        let Retention { delete_delay, unused_files, sticky_files, orphans, retire_after, purge_after, .. } =
            self.retention;
        let longest = [delete_delay, unused_files, sticky_files, orphans]
            .into_iter()
            .chain(retire_after)
            .chain(purge_after)
            .max()
            .unwrap_or_default();
        let figures = [
            (
                "hosts.request_delay, in seconds,",
                seconds(self.hosts.request_delay.max(self.hosts.min_work_interval)),
                0.0..=172_800.0,
            ),
            // The Manager keeps the terms, escaped, in 64 KiB.
            ("the length of site.terms", self.site.terms.len() as f64, 0.0..=30_000.0),
            ("the length of site.description", self.site.description.len() as f64, 0.0..=10_000.0),
            ("the number of site.links", self.site.links.len() as f64, 0.0..=10.0),
            ("site.export_every, in days,", seconds(self.site.export_every) / 86_400.0, 0.0..=365.0),
            ("hosts.max_cpus", self.hosts.max_cpus.into(), 1.0..=4096.0),
            ("versions.random_factor", self.versions.random_factor, 0.0..=10.0),
            ("versions.max_speed_factor", self.versions.max_speed_factor, 1.0..=1e4),
            ("versions.bond_patience, in days,", seconds(self.versions.bond_patience) / 86_400.0, 0.0..=365.0),
            ("deadlines.grace, in days,", seconds(self.deadlines.grace) / 86_400.0, 0.0..=365.0),
            ("limits.daily_quota", self.limits.daily_quota.into(), 1.0..=1e9),
            ("limits.gpu_multiplier", self.limits.gpu_multiplier.into(), 1.0..=1e4),
            ("retries.deadline_factor", self.retries.deadline_factor, 0.01..=1.0),
            ("stragglers.max_extra_percent", self.stragglers.max_extra_percent, 0.0..=100.0),
            ("credit.max_per_result", self.credit.max_per_result, 0.0..=1e9),
            ("each time of retention, in days,", seconds(longest) / 86_400.0, 0.0..=36_525.0),
        ];
        let is_web =
            |url: &str| url.len() < 256 && ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme));
        if let Some((name, _)) = self.site.links.iter().find(|(name, url)| name.len() > 60 || !is_web(url)) {
            return Err(format!(
                "site.links: {name:.80?} needs a name of up to 60 bytes, and an http:// or https:// URL of up to 255"
            ));
        }
        match figures.into_iter().find(|(_, figure, range)| !range.contains(figure)) {
            Some((name, _, range)) => Err(format!("{name} must be from {} to {}", range.start(), range.end())),
            None => Ok(()),
        }
    }
}

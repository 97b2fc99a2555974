//! One host at one contact: what it says, bounded, beside what our own records say.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, OnceLock},
};

use muster_model::{AppId, Catalogue, HostId, Processor, Standing, Target, TeamId, VersionId, VolunteerId};
use muster_proto::{HostInfo, HostRoom, Keywords, Preferences};
use rand::{SeedableRng, rngs::SmallRng};

use crate::{Facts, Refusal, Rulebook, offer::Verdict, or};

const USUAL_MEMORY_BYTES: f64 = 64e6;
const MAX_GPUS: u32 = 64;

static NO_PREFERENCES: LazyLock<Preferences> = LazyLock::new(Preferences::default);

/// What our own records say of a host.
#[derive(Debug, Clone)]
pub struct Dossier {
    pub host: HostId,
    pub volunteer: VolunteerId,
    pub team: Option<TeamId>,
    pub beta_tester: bool,
    pub has_credit: bool,
    /// Those of its venue.
    pub preferences: Option<Preferences>,
    pub standings: Vec<Standing>,
}

impl Dossier {
    /// Of a host with no history.
    pub fn new(host: HostId, volunteer: VolunteerId) -> Self {
        Self {
            host,
            volunteer,
            team: None,
            beta_tester: false,
            has_credit: false,
            preferences: None,
            standings: Vec::new(),
        }
    }

    /// Each target that the host falls under.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        [Target::Host(self.host), Target::Volunteer(self.volunteer)].into_iter().chain(self.team.map(Target::Team))
    }
}

pub struct Applicant<'a> {
    pub info: &'a HostInfo,
    pub room: &'a HostRoom,
    pub dossier: &'a Dossier,
    pub catalogue: &'a Catalogue,
    pub rulebook: &'a Rulebook,
    pub(crate) facts: &'a Facts,
    pub(crate) preferences: &'a Preferences,
    /// The cores that may be used.
    pub(crate) cpus: u32,
    /// Of one core.
    pub flops: f64,
    /// That may be used.
    pub memory_bytes: u64,
    seed: u64,
    pub(crate) verdicts: Mutex<HashMap<AppId, Arc<[Verdict<'a>]>>>,
    /// The host as the operator's rules see it.
    pub(crate) variable: OnceLock<cel::Value>,
}

impl<'a> Applicant<'a> {
    /// All that is left to chance follows from `seed`, and so stays the same throughout a contact.
    pub fn new(
        (info, room, dossier): (&'a HostInfo, &'a HostRoom, &'a Dossier),
        (catalogue, rulebook, facts): (&'a Catalogue, &'a Rulebook, &'a Facts),
        seed: u64,
    ) -> Self {
        let preferences = dossier.preferences.as_ref().unwrap_or(&NO_PREFERENCES);
        let allowed = (f64::from(info.cpus) * or(info.cpu_fraction, 1.0).min(1.0)) as u32;
        let wished = Some(preferences.max_cpus).filter(|&cpus| cpus > 0).unwrap_or(u32::MAX);
        Self {
            info,
            room,
            dossier,
            catalogue,
            rulebook,
            facts,
            preferences,
            cpus: allowed.min(wished).min(rulebook.policy.hosts.max_cpus).max(1),
            flops: facts.census.benchmarks.believed(info.flops),
            memory_bytes: (or(info.memory_bytes, USUAL_MEMORY_BYTES) * or(info.memory_fraction, 1.0).min(1.0)) as u64,
            seed,
            verdicts: Mutex::default(),
            variable: OnceLock::new(),
        }
    }

    /// What keeps all work from the host, if anything. `last_asked` is how many seconds ago it last asked for some.
    pub fn admit(&self, last_asked: f64) -> Result<(), Refusal<'static>> {
        let rules = &self.rulebook.policy.hosts;
        if self.info.client_version < rules.min_client_version {
            Err(Refusal::OldClient { min: rules.min_client_version })
        } else if self.is_anonymous() && !rules.anonymous_platform {
            Err(Refusal::NoAnonymous)
        } else if last_asked.max(0.0) < rules.min_work_interval.as_secs_f64() {
            Err(Refusal::TooSoon)
        } else {
            Ok(())
        }
    }

    pub fn platform(&self) -> &'a str {
        self.info.platforms.first().map_or("", String::as_str)
    }

    pub fn is_anonymous(&self) -> bool {
        self.platform() == "anonymous"
    }

    pub fn devices(&self, processor: Processor) -> u32 {
        let gpus = self.info.gpus.iter().filter(|gpu| gpu.processor == processor.name());
        if processor.is_gpu() { gpus.map(|gpu| gpu.count.min(MAX_GPUS)).sum::<u32>().min(MAX_GPUS) } else { self.cpus }
    }

    pub(crate) fn availability(&self, processor: Processor) -> f64 {
        availability(self.room, processor)
    }

    pub(crate) fn has_feature(&self, name: &str) -> bool {
        self.info.cpu_features.split(' ').any(|has| has.eq_ignore_ascii_case(name))
    }

    pub(crate) fn has_vm_extensions(&self) -> bool {
        !self.info.vm_extensions_disabled && (self.has_feature("vmx") || self.has_feature("svm"))
    }

    pub(crate) fn check_memory(&self, needed: u64) -> Result<(), Refusal<'static>> {
        if needed > self.memory_bytes { Err(Refusal::Memory { needed, usable: self.memory_bytes }) } else { Ok(()) }
    }

    pub(crate) fn keywords(&self) -> Option<&'a Keywords> {
        self.room.keywords.as_ref().or(self.preferences.keywords.as_ref())
    }

    pub fn standing(&self, version: VersionId) -> Standing {
        let known = self.dossier.standings.iter().find(|standing| standing.version_id == version);
        known.copied().unwrap_or(Standing::new(self.dossier.host, version))
    }

    /// Gives the same draws for one version and purpose throughout a contact.
    pub(crate) fn dice(&self, version: VersionId, purpose: Draw) -> SmallRng {
        SmallRng::seed_from_u64(self.seed ^ (version.0 * 4 + purpose as i64).cast_unsigned())
    }
}

pub(crate) enum Draw {
    PlanClass,
    Rank,
    Trust,
}

/// The part of the time in which a host computes.
pub fn availability(room: &HostRoom, processor: Processor) -> f64 {
    let general = or(room.availability, 1.0);
    if processor.is_gpu() { or(room.gpu_availability, general) } else { general }.clamp(0.1, 1.0)
}

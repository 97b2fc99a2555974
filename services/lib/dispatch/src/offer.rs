//! The versions that a host can run, how fast each should be there, and which is tried first.

use std::sync::Arc;

use muster_model::{App, Processor, Standing, Version, VersionId, VersionState};
use muster_proto::OwnVersion;
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::{Applicant, PlanClass, Refusal, Usage, applicant::Draw, or};

/// Without statistics, a GPU is taken to be as fast as this many cores.
const CORES_PER_GPU: f64 = 10.0;
/// Statistics count once they rest on this many results.
const HOST_SAMPLES: u32 = 11;
const VERSION_SAMPLES: u32 = 101;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Program<'a> {
    Published(&'a Version),
    /// A container app's files for this kind of host, and the wrapper that runs them.
    Variant {
        wrapper: &'a Version,
        variant: &'a Version,
    },
    /// The volunteer's own.
    Own(&'a OwnVersion),
    /// A file transfer has none.
    None,
}

impl<'a> Program<'a> {
    /// The one whose plan class and statistics count.
    pub fn version(self) -> Option<&'a Version> {
        match self {
            Self::Published(version) | Self::Variant { variant: version, .. } => Some(version),
            _ => None,
        }
    }

    /// Its number, platform and plan class.
    pub fn identity(self) -> (u32, &'a str, &'a str) {
        match self {
            Self::Published(version) | Self::Variant { variant: version, .. } => {
                (version.number, &version.platform, &version.plan_class)
            }
            Self::Own(own) => (own.number, &own.platform, &own.plan_class),
            Self::None => (1, "", ""),
        }
    }
}

/// A way in which a host can run an app.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Offer<'a> {
    pub id: VersionId,
    pub program: Program<'a>,
    pub usage: Usage<'a>,
    /// The speed to expect.
    pub flops: f64,
    /// Whether that rests on the host's own results.
    pub is_measured: bool,
    pub(crate) class: Option<&'a PlanClass>,
    pub(crate) rank: f64,
}

/// What the rules make of a version for one of the host's platforms.
pub type Verdict<'a> = (Program<'a>, Result<Offer<'a>, Refusal<'a>>);

impl<'a> Applicant<'a> {
    /// Offers come first, best first.
    pub fn verdicts(&self, app: &'a App) -> Arc<[Verdict<'a>]> {
        let mut known = self.verdicts.lock().expect("no holder panics");
        let judge = || {
            let mut verdicts: Vec<Verdict> = if self.is_anonymous() {
                self.own_versions(app).map(|own| (Program::Own(own), self.offer_own(app, own))).collect()
            } else {
                let live = app.versions.iter().filter(|version| version.state != VersionState::Deprecated);
                let containers = is_container_app(app);
                let here =
                    live.filter(|version| version.build.variant == containers && self.lists_platform_of(version));
                here.map(|version| (Program::Published(version), self.offer(app, version))).collect()
            };
            for (program, verdict) in &mut verdicts {
                *verdict = verdict.and_then(|offer| self.is_chosen(*program, offer.usage.processor).map(|()| offer));
            }
            // Of equals, the newest for the best platform goes first.
            let place =
                |program: Program| self.info.platforms.iter().position(|platform| platform == program.identity().1);
            let primary_first = self.rulebook.policy.versions.prefer_primary_platform;
            verdicts.sort_by_cached_key(|(program, verdict)| {
                let rank = verdict.as_ref().map_or(0, |offer| offer.rank.to_bits());
                (
                    verdict.is_err(),
                    place(*program).filter(|_| primary_first),
                    u64::MAX - rank,
                    place(*program),
                    u32::MAX - program.identity().0,
                )
            });
            verdicts.into()
        };
        known.entry(app.id).or_insert_with(judge).clone()
    }

    /// The offer behind a task that the host was sent, if it could still run it.
    pub fn offer_again(&self, app: &'a App, id: VersionId) -> Option<Offer<'a>> {
        match id.as_own() {
            _ if id == VersionId::TRANSFER => Some(self.offer_transfer()),
            Some(_) => self.verdicts(app).iter().find_map(|(_, verdict)| verdict.ok().filter(|offer| offer.id == id)),
            None => self
                .offer(app, app.versions.iter().rfind(|version| version.id == id && self.lists_platform_of(version))?)
                .ok(),
        }
    }

    fn lists_platform_of(&self, version: &Version) -> bool {
        if version.build.variant {
            let is_arm = ["arm", "aarch64"].iter().any(|word| self.platform().contains(word));
            version.platform == if is_arm { "arm" } else { "intel" }
        } else {
            self.info.platforms.contains(&version.platform)
        }
    }

    fn is_chosen(&self, program: Program, processor: Processor) -> Result<(), Refusal<'a>> {
        if !program.version().is_none_or(|version| self.may_have(version)) {
            Err(Refusal::Beta)
        } else if self.preferences.refused_processors.iter().any(|name| name == processor.name()) {
            Err(Refusal::ProcessorNotChosen(processor))
        } else {
            Ok(())
        }
    }

    fn may_have(&self, version: &Version) -> bool {
        version.state == VersionState::Active || version.state == VersionState::Beta && self.dossier.beta_tester
    }

    fn plan(&self, version: &Version) -> Result<(&'a PlanClass, Usage<'a>), Refusal<'a>> {
        let class = self.rulebook.classes.get(&version.plan_class).ok_or(Refusal::OtherVersion)?;
        Ok((class, class.check(self, self.dice(version.id, Draw::PlanClass).random())?))
    }

    fn offer(&self, app: &'a App, version: &'a Version) -> Result<Offer<'a>, Refusal<'a>> {
        let program = if version.build.variant {
            let wrapper = app.versions.iter().rfind(|wrapper| {
                !wrapper.build.variant && wrapper.platform == self.platform() && self.may_have(wrapper)
            });
            let wrapper = wrapper.ok_or(Refusal::Platform)?;
            self.plan(wrapper)?;
            Program::Variant { wrapper, variant: version }
        } else {
            Program::Published(version)
        };
        let (class, usage) = self.plan(version)?;
        let by_version = self.facts.work_ratios.get(&version.id).and_then(|ratio| ratio.after(VERSION_SAMPLES));
        let guess = match by_version.filter(|_| self.rulebook.policy.versions.use_statistics) {
            Some(ratio) => usage.peak_flops / ratio,
            None => self.flops * (usage.cpus + CORES_PER_GPU * usage.gpus),
        };
        Ok(Offer { class: Some(class), ..self.weigh(version.id, program, usage, guess) })
    }

    fn own_versions(&self, app: &App) -> impl Iterator<Item = &'a OwnVersion> {
        self.info
            .own_versions
            .iter()
            .filter(|own| own.app == app.name && own.number >= app.settings.placement.min_own_version)
    }

    fn offer_own(&self, app: &App, own: &'a OwnVersion) -> Result<Offer<'a>, Refusal<'a>> {
        let processor: Processor = own.processor.parse().unwrap_or_default();
        let gpu = self.info.gpus.iter().find(|gpu| gpu.processor == own.processor && gpu.count > 0);
        if processor.is_gpu() && gpu.is_none() {
            return Err(Refusal::NoGpu(processor));
        }
        let cpus = or(own.cpus, 1.0).clamp(0.01, self.cpus.into());
        let gpus = gpu.map_or(0.0, |_| or(own.gpus, 1.0).clamp(0.01, self.devices(processor).into()));
        let declared = or(own.flops, self.flops).clamp(1e6, 1e16);
        let peak_flops = cpus * self.flops + gpus * gpu.map_or(0.0, |gpu| gpu.peak_flops.min(1e16));
        let usage = Usage { processor, cpus, gpus, gpu, projected_flops: declared, peak_flops, ..Usage::default() };
        Ok(self.weigh(VersionId::own(app.id, processor), Program::Own(own), usage, declared))
    }

    pub(crate) fn offer_transfer(&self) -> Offer<'a> {
        self.weigh(VersionId::TRANSFER, Program::None, Usage::one_core(self.flops), self.flops)
    }

    /// `guess` is the speed to expect of a host with too few results of its own.
    fn weigh(&self, id: VersionId, program: Program<'a>, usage: Usage<'a>, guess: f64) -> Offer<'a> {
        let (rules, standing) = (&self.rulebook.policy.versions, self.standing(id));
        let measured = standing.pace.after(HOST_SAMPLES).filter(|_| rules.use_statistics).map(|pace| 1.0 / pace);
        let flops = measured.unwrap_or(guess).min(rules.max_speed_factor * usage.projected_flops).max(1.0);
        let rank = self.rank(&standing, usage.projected_flops, flops);
        Offer { id, program, usage, flops, is_measured: measured.is_some(), class: None, rank }
    }

    /// The fewer results a version has on the host, the more chance has a say, so that each is tried.
    fn rank(&self, standing: &Standing, projected: f64, expected: f64) -> f64 {
        let (samples, mut dice) = (standing.work_ratio.samples.max(1.0), self.dice(standing.version_id, Draw::Rank));
        let has_only_failed = standing.work_ratio.samples == 0.0 && standing.quota == 1 && standing.streak == 0;
        let penalty = if has_only_failed && dice.random_bool(0.99) { 0.01 } else { 1.0 };
        let noise = 1.0 + self.rulebook.policy.versions.random_factor * dice.sample::<f64, _>(StandardNormal) / samples;
        (expected * (samples - 1.0) + projected) / samples * penalty * noise.max(0.1)
    }
}

fn is_container_app(app: &App) -> bool {
    app.versions.iter().any(|version| version.build.variant && version.state != VersionState::Deprecated)
}

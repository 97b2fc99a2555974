//! Whether a host may have a lane's jobs, with which version, and on what terms.

use muster_model::{App, Bond, Lane, Processor, Standing, Track, Urgency, Version, VersionId};
use rand::RngExt;

use crate::{
    Applicant, Budget, Offer, Program, Refusal, applicant::Draw, deadlines, hardware, offer::Verdict, stragglers,
};

/// The terms on which a host would run a lane's jobs.
#[derive(Debug, Clone, Copy)]
pub struct Fit<'a> {
    pub app: &'a App,
    pub offer: Offer<'a>,
    /// The operator's rules expect these jobs to run at this part of the offer's speed.
    pub speed_factor: f64,
    /// That one would take, counting the time in which the host does not compute.
    pub seconds: f64,
    pub disk_bytes: u64,
    /// What a copy ties the job's others to.
    pub bond: Bond,
    /// The version has been superseded, and is only for the jobs that are tied to it.
    pub bound_only: bool,
    /// How many the host wants and may have.
    pub tasks: u32,
}

impl Fit<'_> {
    /// The operations after which the client stops a task. Estimates are often far out, so that is not before its deadline,
    /// even if the speed that the client is told rises as far as it can.
    pub fn fpops_limit(&self, lane: &Lane, host: &Applicant) -> f64 {
        let Offer { flops, usage, is_measured, program, .. } = self.offer;
        let fastest = match program {
            Program::Own(_) => usage.projected_flops,
            _ if is_measured => flops,
            _ => usage.projected_flops * host.rulebook.policy.versions.max_speed_factor,
        };
        (fastest * f64::from(lane.settings.deadline_seconds))
            .max(10.0 * lane.needs.fpops as f64 * self.estimate_scale())
    }

    /// What a job's estimate is multiplied by, so that the client expects the same time as we do.
    pub fn estimate_scale(&self) -> f64 {
        let client_flops = if matches!(self.offer.program, Program::Own(_)) {
            self.offer.usage.projected_flops
        } else {
            self.offer.flops
        };
        client_flops / (self.offer.flops * self.speed_factor)
    }
}

/// The most memory that a 32-bit program can use.
fn address_space(platform: &str) -> u64 {
    match platform {
        _ if platform.contains("64") => u64::MAX,
        _ if platform.contains("linux") => 3 << 30,
        _ if platform.contains("darwin") || platform.contains("solaris") => 4 << 30,
        _ => 2 << 30,
    }
}

impl<'a> Applicant<'a> {
    /// The best version that passes every rule, other than those that are `spent`. Each refusal is `noted`.
    /// `held_bytes` is the size of an input that the host has already.
    pub fn fit(
        &self,
        (lane, held_bytes): (&Lane, u64),
        processor: Option<Processor>,
        budget: &Budget,
        spent: impl Fn(VersionId) -> bool,
        mut note: impl FnMut(Refusal<'a>),
    ) -> Option<Fit<'a>> {
        let app = self.admit_lane(lane).map_err(&mut note).ok()?;
        let is_wanted =
            |offer: &Offer| processor.is_none_or(|wanted| wanted == offer.usage.processor) && !spent(offer.id);
        if lane.settings.is_transfer() {
            let fit = Some(self.offer_transfer()).filter(is_wanted).map(|offer| self.terms(lane, app, offer))?;
            return budget.room(self, lane, &fit).map(|tasks| Fit { tasks, ..fit }).map_err(note).ok();
        }
        let hardware_class = hardware::class(self.info, lane.settings.placement.same_hardware())
            .ok_or(Refusal::UnknownHardware)
            .map_err(&mut note)
            .ok()?;
        let (verdicts, one_version) = (self.verdicts(app), keeps_one_version(lane, app));
        let admitted = || verdicts.iter().filter(|(program, _)| admits(lane, *program));
        if admitted().next().is_none() {
            note(if self.is_anonymous() {
                Refusal::NeedsOwnVersion
            } else if verdicts.is_empty() {
                Refusal::Platform
            } else {
                Refusal::OtherVersion
            });
        } else if self.is_anonymous() && one_version {
            note(Refusal::NeedsOneVersion);
            return None;
        }
        admitted().find_map(|(program, verdict)| {
            let offer = verdict.map_err(&mut note).ok()?;
            let bound_only = is_superseded(*program, admitted());
            if !is_wanted(&offer) || bound_only && !one_version {
                return None;
            }
            let bond = Bond::new(one_version.then_some(offer.id), hardware_class);
            let fit = Fit {
                bond,
                bound_only,
                disk_bytes: lane.needs.disk_bytes.saturating_sub(held_bytes),
                ..self.terms(lane, app, offer)
            };
            self.check(lane, fit, budget).map_err(&mut note).ok()
        })
    }

    /// For each live version of an app, what the rules say to a job with the app's own settings.
    pub fn rule_on_versions(&self, app: &'a App, budget: &Budget) -> Vec<(Program<'a>, Result<Fit<'a>, Refusal<'a>>)> {
        let lane = Lane { app: app.id, needs: app.settings.needs, settings: app.settings.clone(), ..Lane::default() };
        let (verdicts, one_version) = (self.verdicts(app), keeps_one_version(&lane, app));
        let rule = |&(program, verdict): &Verdict<'a>| {
            let (_, offer) = (self.admit_lane(&lane)?, verdict?);
            hardware::class(self.info, lane.settings.placement.same_hardware()).ok_or(Refusal::UnknownHardware)?;
            if self.is_anonymous() && one_version {
                return Err(Refusal::NeedsOneVersion);
            }
            if is_superseded(program, verdicts.iter()) {
                return Err(Refusal::Superseded);
            }
            let fit = self.check(&lane, self.terms(&lane, app, offer), budget)?;
            let is_wanted = budget.asks_for(offer.usage.processor) || app.settings.placement.non_cpu_intensive;
            if is_wanted { Ok(fit) } else { Err(Refusal::OtherProcessor) }
        };
        let is_judged = |version: &Version| {
            verdicts.iter().any(|(program, _)| program.version().is_some_and(|judged| judged.id == version.id))
        };
        let is_wrapper = |version: &Version| {
            verdicts.iter().any(|(_, verdict)| {
                verdict.is_ok_and(
                    |offer| matches!(offer.program, Program::Variant { wrapper, .. } if wrapper.id == version.id),
                )
            })
        };
        let others =
            app.versions.iter().filter(|version| lane.admits(version) && !is_judged(version) && !is_wrapper(version));
        let unusable = Err(if self.is_anonymous() { Refusal::NeedsOwnVersion } else { Refusal::Platform });
        verdicts
            .iter()
            .map(|verdict| (verdict.0, rule(verdict)))
            .chain(others.map(|version| (Program::Published(version), unusable)))
            .collect()
    }

    /// The terms of an offer, before any rule is asked.
    pub fn terms(&self, lane: &Lane, app: &'a App, offer: Offer<'a>) -> Fit<'a> {
        let seconds = lane.needs.fpops as f64 / offer.flops / self.availability(offer.usage.processor);
        Fit {
            app,
            offer,
            speed_factor: 1.0,
            seconds,
            disk_bytes: lane.needs.disk_bytes,
            bond: Bond::NONE,
            bound_only: false,
            tasks: 0,
        }
    }

    /// Whether a task that the host was sent is still one for it.
    pub fn could_run(&self, lane: &Lane, fit: &Fit) -> bool {
        self.admit_lane(lane).is_ok()
            && self.check_memory(fit.offer.usage.memory_bytes.unwrap_or(lane.needs.memory_bytes)).is_ok()
    }

    /// The rules that hold whatever the version.
    pub(crate) fn admit_lane(&self, lane: &Lane) -> Result<&'a App, Refusal<'a>> {
        let (app, placement) = (self.catalogue.app(lane.app).ok_or(Refusal::NoJobs)?, &lane.settings.placement);
        let refused = |keyword: &&u32| self.keywords().is_some_and(|keywords| keywords.no.contains(keyword));
        if lane.target.is_some_and(|target| self.dossier.targets().all(|own| own != target)) {
            Err(Refusal::OtherHosts)
        } else if lane.settings.is_transfer() {
            if self.is_anonymous() { Err(Refusal::NeedsOneVersion) } else { Ok(app) }
        } else if app.settings.placement.beta && !self.dossier.beta_tester {
            Err(Refusal::Beta)
        } else if !self.prefers(app) && !self.preferences.other_apps {
            Err(Refusal::AppNotChosen(&app.name))
        } else if let Some(&keyword) = placement.keywords.iter().chain(&lane.traits.keywords).find(refused) {
            Err(Refusal::Keyword(keyword))
        } else if self.room.download_rate > 0.0 && self.room.download_rate < placement.download_rate as f64 {
            Err(Refusal::Bandwidth { needed: placement.download_rate })
        } else if placement.strict_deadline && !self.dossier.has_credit {
            Err(Refusal::NoCredit)
        } else {
            Ok(app)
        }
    }

    pub fn prefers(&self, app: &App) -> bool {
        self.preferences.apps.is_empty() || self.preferences.apps.contains(&app.name)
    }

    /// Whether it takes any app that it does not prefer.
    pub fn takes_other_apps(&self) -> bool {
        self.preferences.other_apps && !self.preferences.apps.is_empty()
    }

    fn check(&self, lane: &Lane, mut fit: Fit<'a>, budget: &Budget) -> Result<Fit<'a>, Refusal<'a>> {
        let Offer { program, usage, class, .. } = fit.offer;
        if class.is_some_and(|class| !class.covers(lane)) {
            return Err(Refusal::OtherVersion);
        }
        let memory_bytes = usage.memory_bytes.unwrap_or(lane.needs.memory_bytes);
        self.check_memory(memory_bytes)?;
        if matches!(program, Program::Published(version) if memory_bytes > address_space(&version.platform)) {
            return Err(Refusal::Lacks("a 64-bit program"));
        }
        fit.speed_factor = self.rulebook.rules.judge(self, lane, &fit)?;
        fit.seconds /= fit.speed_factor;
        Ok(Fit { tasks: budget.room(self, lane, &fit)?, ..fit })
    }

    /// The tracks of a lane that the host may take from, in order.
    pub fn tracks(&self, fit: &Fit) -> Vec<Track> {
        let standing = self.standing(fit.offer.id);
        let urgencies = [
            (
                Urgency::Straggler,
                stragglers::is_quick(&standing, self.facts.census.turnarounds.get(&fit.app.id).copied()),
            ),
            (
                Urgency::Retry,
                !self.rulebook.policy.retries.reliable_only
                    || fit.app.settings.placement.beta
                    || self.is_reliable(&standing),
            ),
            (Urgency::Usual, true),
        ];
        let bonds = [(fit.bond, fit.bond != Bond::NONE), (Bond::NONE, !fit.bound_only)];
        let open = |urgency| bonds.into_iter().filter(|(_, open)| *open).map(move |(bond, _)| Track { bond, urgency });
        urgencies.into_iter().filter(|(_, open)| *open).flat_map(|(urgency, _)| open(urgency)).collect()
    }

    pub fn is_reliable(&self, standing: &Standing) -> bool {
        let policy = &self.rulebook.policy;
        let is_common = ["Windows", "Linux", "Darwin"].iter().any(|os| self.info.os.contains(os));
        let allowed = policy
            .retries
            .max_turnaround
            .map_or(f64::MAX, |limit| limit.as_secs_f64() * if is_common { 1.0 } else { 1.8 });
        standing.streak >= Standing::PROVEN_STREAK
            && standing.quota(policy.limits.daily_quota) >= policy.limits.daily_quota
            && standing.turnaround.after(11).is_none_or(|seconds| seconds <= allowed)
    }

    /// Whether a job that first goes to this host, now, gets no second copy.
    pub fn is_trusted(&self, lane: &Lane, fit: &Fit) -> bool {
        lane.settings.replication.adaptive
            && self.dice(fit.offer.id, Draw::Trust).random_bool(self.standing(fit.offer.id).trust())
    }

    /// How long the host is given for a copy. `delay` is how long it would wait there behind other work.
    pub fn seconds_allowed(&self, lane: &Lane, fit: &Fit, urgency: Urgency, delay: f64) -> u32 {
        let usual = lane.settings.deadline_seconds;
        if urgency == Urgency::Usual || !self.is_reliable(&self.standing(fit.offer.id)) {
            return usual;
        }
        deadlines::shortened(usual.into(), self.rulebook.policy.retries.deadline_factor, fit.seconds, delay).ceil()
            as u32
    }
}

/// Whether the host could have a newer version for the same platform and plan class.
fn is_superseded<'v, 'a: 'v>(program: Program, mut verdicts: impl Iterator<Item = &'v Verdict<'a>>) -> bool {
    let (number, platform, class) = program.identity();
    let is_newer = |other: (u32, &str, &str)| other.0 > number && (other.1, other.2) == (platform, class);
    program.version().is_some() && verdicts.any(|(other, verdict)| is_newer(other.identity()) && verdict.is_ok())
}

fn admits(lane: &Lane, program: Program) -> bool {
    match program.version() {
        Some(version) => lane.admits(version),
        None => !lane.needs_launcher && lane.pinned_version.is_none_or(|number| number == program.identity().0),
    }
}

/// Builds for different platforms seldom agree to the byte, so by default their outputs are not compared.
pub fn keeps_one_version(lane: &Lane, app: &App) -> bool {
    let has_several_platforms = || app.versions.iter().any(|version| version.platform != app.versions[0].platform);
    lane.settings.replication.copies > 1
        && lane
            .settings
            .placement
            .same_version
            .unwrap_or_else(|| app.settings.compares_bytes() && has_several_platforms())
}

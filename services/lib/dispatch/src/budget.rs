//! What a host still wants and may have. Every count of its tasks comes from our own records.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZeroU32,
};

use muster_model::{AppId, Lane, Processor, Standing, VersionId};
use muster_proto::{DailyCount, HostMemo, QueuedTask, WorkRequest};

use crate::{
    Applicant, Fit, MIB, Refusal,
    deadlines::{self, Queued},
    or,
    policy::{Caps, DeadlineCheck},
};

pub const MAX_TASKS_PER_REPLY: u32 = 1000;
const MAX_TASKS_PER_HOST: u32 = 10_000;
const MAX_SECONDS_WANTED: f64 = 28.0 * DAY;
const DAY: f64 = 86_400.0;
/// A strict deadline must be met even if the task takes this many times as long as expected.
const STRICT_MARGIN: f64 = 1.3;

#[derive(Debug, Clone, Copy, Default)]
struct Want {
    seconds: f64,
    idle: f64,
    delay: f64,
}

/// A host's tasks of one version.
#[derive(Debug, Clone, Copy)]
struct Holding {
    version: VersionId,
    app: AppId,
    processor: Processor,
    /// With those of this reply.
    held: u32,
    in_reply: u32,
}

#[derive(Debug, Clone)]
pub struct Budget {
    wants: [Want; Processor::ALL.len()],
    disk_bytes: u64,
    holdings: Vec<Holding>,
    /// The host's own day, and what it has been sent in it.
    pub day: i64,
    pub today: Vec<DailyCount>,
    /// The tasks of all its projects.
    queue: Vec<Queued>,
}

impl Budget {
    /// `held` has the version of each task in progress, and `now` is Unix time.
    pub fn new(
        host: &Applicant,
        (requests, workload): (&[WorkRequest], &[QueuedTask]),
        held: impl IntoIterator<Item = VersionId>,
        memo: &HostMemo,
        now: f64,
    ) -> Self {
        let mut wants = [Want::default(); Processor::ALL.len()];
        for (request, processor) in
            requests.iter().filter_map(|request| Some((request, request.processor.parse::<Processor>().ok()?)))
        {
            let want = &mut wants[processor as usize];
            *want = Want {
                seconds: (want.seconds + request.seconds).clamp(0.0, MAX_SECONDS_WANTED),
                idle: want.idle + request.instances,
                delay: request.delay_seconds,
            };
        }
        // Each host's day begins at its own hour, so that quotas do not all come back at once.
        let offset = BuildHasherDefault::<DefaultHasher>::default().hash_one(host.dossier.host) % DAY as u64;
        let day = ((now + offset as f64) / DAY) as i64;
        let today = if memo.day == day { memo.counts.clone() } else { Vec::new() };
        let queued = |task: &QueuedTask| Queued {
            deadline: task.deadline - now - host.room.buffer_seconds,
            seconds: task.seconds_left / host.availability(Processor::Cpu),
        };
        let mut budget = Self {
            wants,
            disk_bytes: disk_room(host),
            holdings: Vec::new(),
            day,
            today,
            queue: workload.iter().map(queued).collect(),
        };
        held.into_iter().for_each(|version| budget.holding(host, version).held += 1);
        budget
    }

    fn holding(&mut self, host: &Applicant, version: VersionId) -> &mut Holding {
        match self.holdings.iter().position(|holding| holding.version == version) {
            Some(at) => &mut self.holdings[at],
            None => {
                let (app, processor) = host.rulebook.app_and_processor(version);
                self.holdings.push_mut(Holding { version, app, processor, held: 0, in_reply: 0 })
            }
        }
    }

    fn count(&self, count: impl Fn(&Holding) -> Option<u32>) -> u32 {
        self.holdings.iter().filter_map(count).sum()
    }

    pub fn asks_for(&self, processor: Processor) -> bool {
        let Want { seconds, idle, .. } = self.wants[processor as usize];
        seconds > 0.0 || idle > 0.0
    }

    pub fn asks(&self) -> bool {
        Processor::ALL.iter().any(|&processor| self.asks_for(processor))
    }

    /// How long a new task would wait for this processor.
    pub fn delay(&self, processor: Processor) -> f64 {
        self.wants[processor as usize].delay
    }

    /// How many more tasks it may have of any kind.
    pub fn overall_room(&self, host: &Applicant) -> Result<u32, Refusal<'static>> {
        let limits = &host.rulebook.policy.limits;
        let least = |caps: &[Option<NonZeroU32>], most: u32| {
            caps.iter().flatten().fold(most, |least, cap| least.min(cap.get()))
        };
        let (held, in_reply) = (self.count(|holding| Some(holding.held)), self.count(|holding| Some(holding.in_reply)));
        let in_progress =
            least(&[limits.in_progress.total, NonZeroU32::new(host.preferences.max_tasks)], MAX_TASKS_PER_HOST);
        let per_request = least(&[limits.per_request.total], MAX_TASKS_PER_REPLY);
        Ok(left(in_progress, held, |limit| Refusal::InProgress { limit })?
            .min(left(per_request, in_reply, |limit| Refusal::PerRequest { limit })?))
    }

    /// How many such tasks would meet its request, as far as there is room. Never 0.
    pub(crate) fn room(&self, host: &Applicant, lane: &Lane, fit: &Fit) -> Result<u32, Refusal<'static>> {
        let on_disk = self.disk_bytes / fit.disk_bytes.max(1);
        let allowed = if lane.settings.is_transfer() {
            1
        } else {
            self.within_limits(host, fit)?.min(self.within_quota(host, fit)?)
        };
        if on_disk == 0 {
            return Err(Refusal::Disk { needed: fit.disk_bytes, usable: self.disk_bytes });
        }
        if lane.settings.is_transfer() {
            return Ok(1);
        }
        if fit.app.settings.placement.non_cpu_intensive {
            return left(1, self.count(|holding| (holding.app == fit.app.id).then_some(holding.held)), |limit| {
                Refusal::InProgress { limit }
            });
        }
        let Want { seconds, idle, .. } = self.wants[fit.offer.usage.processor as usize];
        let wanted = ((seconds / fit.seconds).max(idle) / fit.offer.usage.devices()).ceil().max(1.0);
        Ok((wanted.min(on_disk as f64) as u32).min(allowed).min(self.in_time(host, lane, fit)?))
    }

    fn within_limits(&self, host: &Applicant, fit: &Fit) -> Result<u32, Refusal<'static>> {
        let (limits, processor) = (&host.rulebook.policy.limits, fit.offer.usage.processor);
        let devices = host.devices(processor);
        let mut room = self.overall_room(host)?;
        let of_app = limits.apps.get(&fit.app.name).map(|own| (Some(fit.app.id), &own.in_progress, &own.per_request));
        for (app, in_progress, per_request) in
            [(None, &limits.in_progress, &limits.per_request)].into_iter().chain(of_app)
        {
            let mut apply = |caps: &Caps, count: fn(&Holding) -> u32, refusal: fn(u32) -> Refusal<'static>| {
                let (fixed, each) =
                    if processor.is_gpu() { (caps.gpu, caps.per_gpu) } else { (caps.cpu, caps.per_cpu) };
                for (cap, times, only) in
                    [(caps.total, 1, None), (fixed, 1, Some(processor)), (each, devices, Some(processor))]
                {
                    let counts = |holding: &Holding| {
                        app.is_none_or(|app| app == holding.app) && only.is_none_or(|only| only == holding.processor)
                    };
                    if let Some(cap) = cap {
                        room = room.min(left(
                            cap.get().saturating_mul(times),
                            self.count(|holding| counts(holding).then(|| count(holding))),
                            refusal,
                        )?);
                    }
                }
                Ok(())
            };
            apply(in_progress, |holding| holding.held, |limit| Refusal::InProgress { limit })?;
            apply(per_request, |holding| holding.in_reply, |limit| Refusal::PerRequest { limit })?;
        }
        if limits.grow_with_valid_results {
            // Tasks that share a device would otherwise leave it part idle.
            let places = (f64::from(devices) / fit.offer.usage.devices().min(1.0)).ceil() as u32;
            let limit = earned_limit(places, host.standing(fit.offer.id).streak).saturating_add(places);
            room = room.min(left(
                limit,
                self.count(|holding| (holding.version == fit.offer.id).then_some(holding.held)),
                |limit| Refusal::Unproven { limit },
            )?);
        }
        Ok(room)
    }

    /// Valid results give their places back, so that one failure does not idle a busy host for the rest of its day.
    fn within_quota(&self, host: &Applicant, fit: &Fit) -> Result<u32, Refusal<'static>> {
        let limits = &host.rulebook.policy.limits;
        let standing = host.standing(fit.offer.id);
        let processor = fit.offer.usage.processor;
        let quota = standing.quota(limits.daily_quota);
        let devices = host.devices(processor) * if processor.is_gpu() { limits.gpu_multiplier } else { 1 };
        let used = self
            .today
            .iter()
            .find(|count| count.version_id == fit.offer.id.0)
            .map_or(0, |count| i64::from(count.sent) - (standing.valid - count.valid_before).max(0));
        left(if quota == 1 { 1 } else { quota.saturating_mul(devices) }, used.max(0) as u32, |limit| Refusal::Quota {
            limit,
        })
    }

    fn in_time(&self, host: &Applicant, lane: &Lane, fit: &Fit) -> Result<u32, Refusal<'static>> {
        let (processor, strict) = (fit.offer.usage.processor, lane.settings.placement.strict_deadline);
        let (deadline, delay) = (f64::from(lane.settings.deadline_seconds), self.delay(processor));
        let seconds = fit.seconds * if strict { STRICT_MARGIN } else { 1.0 };
        // The estimate may be far out, so a host with nothing to do is given one task whatever it says.
        let at_least = u32::from(delay == 0.0 && !strict);
        let tasks = match host.rulebook.policy.deadlines.check {
            DeadlineCheck::Never => u32::MAX,
            DeadlineCheck::Simulate if processor == Processor::Cpu => {
                deadlines::fits_among(&self.queue, Queued { deadline, seconds }, host.cpus).into()
            }
            _ => ((deadline - seconds - delay) / added_delay(host, fit) + 1.0) as u32,
        };
        Some(tasks.max(at_least)).filter(|&tasks| tasks > 0).ok_or(Refusal::Deadline)
    }

    /// Counts tasks that the host is sent for the first time.
    pub fn take(&mut self, host: &Applicant, lane: &Lane, fit: &Fit, tasks: u32) {
        self.fill(host, lane, fit, tasks);
        let version = fit.offer.id;
        self.holding(host, version).held += tasks;
        match self.today.iter_mut().find(|count| count.version_id == version.0) {
            Some(count) => count.sent = count.sent.saturating_add(tasks),
            None => self.today.push(DailyCount {
                version_id: version.0,
                sent: tasks,
                valid_before: host.standing(version).valid,
            }),
        }
    }

    /// Counts tasks against its request alone, as for those that it had lost.
    pub fn fill(&mut self, host: &Applicant, lane: &Lane, fit: &Fit, tasks: u32) {
        self.holding(host, fit.offer.id).in_reply += tasks;
        self.disk_bytes = self.disk_bytes.saturating_sub(u64::from(tasks).saturating_mul(fit.disk_bytes));
        if fit.app.settings.placement.non_cpu_intensive || lane.settings.is_transfer() {
            return;
        }
        let devices = f64::from(tasks) * fit.offer.usage.devices();
        let want = &mut self.wants[fit.offer.usage.processor as usize];
        *want = Want {
            seconds: want.seconds - devices * fit.seconds,
            idle: want.idle - devices,
            delay: want.delay + f64::from(tasks) * added_delay(host, fit),
        };
        if host.rulebook.policy.deadlines.check == DeadlineCheck::Simulate && !fit.offer.usage.processor.is_gpu() {
            let queued = Queued { deadline: lane.settings.deadline_seconds.into(), seconds: fit.seconds };
            self.queue.extend(std::iter::repeat_n(queued, tasks as usize));
        }
    }
}

fn left(limit: u32, used: u32, refusal: impl Fn(u32) -> Refusal<'static>) -> Result<u32, Refusal<'static>> {
    if used < limit { Ok(limit - used) } else { Err(refusal(limit)) }
}

fn added_delay(host: &Applicant, fit: &Fit) -> f64 {
    fit.seconds * fit.offer.usage.devices() / f64::from(host.devices(fit.offer.usage.processor).max(1))
}

/// The tasks in progress that a streak of valid results has earned.
pub fn earned_limit(devices: u32, streak: i32) -> u32 {
    devices.saturating_mul((streak - Standing::PROVEN_STREAK).max(1) as u32)
}

fn disk_room(host: &Applicant) -> u64 {
    let (room, rules) = (host.room, &host.rulebook.policy.hosts);
    let allowed =
        or(room.disk_limit_bytes, f64::MAX).min(or(room.disk_total_bytes * room.disk_limit_fraction, f64::MAX));
    let share = if rules.keep_to_disk_share { or(room.project_share_bytes, f64::MAX) } else { f64::MAX };
    let reserve = room.disk_reserve_bytes.max(f64::from(rules.min_free_disk_mb) * MIB);
    (room.disk_free_bytes - reserve).min(allowed - room.disk_used_bytes).min(share - room.project_used_bytes) as u64
}

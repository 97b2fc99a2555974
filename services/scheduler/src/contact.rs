//! One contact, from the request to the reply.

use std::time::Duration;

use muster_dispatch::{Applicant, Budget, Refusal, policy::DeadlineCheck};
use muster_model::{Earnings, Outcome, md5_hex};
use muster_proto::{Account, ContactRequest, ContactResponse, HostMemo, Link};
use muster_runtime::{metrics, telemetry};
use muster_store::{
    contacts::ContactWrite,
    hosts::{Caller, News},
};
use prost::Message;
use tonic::Status;

use crate::{Scheduler, plan::Search, rules, standing::Write, sticky::HeldFiles, work::Work};

/// Each round after the first makes up for candidates that other hosts won.
const MAX_ROUNDS: usize = 16;
/// For a host that cannot be served until its volunteer has done something.
const LONG_DELAY: Duration = Duration::from_secs(86_400);

impl Scheduler {
    pub(crate) async fn handle_contact(&self, mut request: ContactRequest) -> Result<ContactResponse, Status> {
        let (info, room) = (request.host.take().unwrap_or_default(), request.room.take().unwrap_or_default());
        let (mut caller, assigned) = self.identify(&request, &info).await?;
        let (view, facts) =
            (self.catalogue.at(&self.store, caller.generation).await?, self.facts.get(&self.store).await?);
        let (dossier, mut memo, now) = (caller.take_dossier(), std::mem::take(&mut caller.host.memo.0), caller.now);
        let (host, policy) = (
            Applicant::new((&info, &room, &dossier), (&view, &view.rulebook, &facts), rand::random()),
            &view.rulebook.policy,
        );

        // Reports that cannot be used are acknowledged too, or the client would repeat them for ever.
        let acknowledged = request.reports.iter().map(|report| report.name.clone()).collect();
        let held = Vec::from_iter(caller.host.held());
        let mut reports = rules::reports(std::mem::take(&mut request.reports), &held, info.cpus);
        // A success only mends a quota that has fallen.
        if dossier
            .standings
            .iter()
            .all(|standing| standing.quota(policy.limits.daily_quota) >= policy.limits.daily_quota)
        {
            reports.iter_mut().for_each(|report| _ = report.outcome.take_if(|outcome| *outcome == Outcome::Success));
        }
        let due: Vec<i64> = reports.iter().map(|report| report.task.id.workunit().0).collect();
        let books = rules::compare(&held, &reports, request.other_tasks.as_ref());
        let news = |news| Vec::from_iter(caller.host.with(news).filter(|task| books.kept.contains(task)));
        let mut reply = ContactResponse {
            acknowledged,
            trickles_acknowledged: !request.trickles.is_empty(),
            ..introduce(&caller, &host, now)
        };
        (reply.abort, reply.abort_if_not_started) = self.aborts(caller.volunteer, &books.unknown).await?;
        reply.abort.extend(news(News::Cancelled).iter().map(ToString::to_string));
        reply.abort_if_not_started.extend(news(News::Unneeded).iter().map(ToString::to_string));
        self.take_trickles(caller.volunteer, &request.trickles).await?;

        let (new_key, trust) = rules::next_key(&view.code_sign_keys, &request.code_sign_key);
        let replaced_key = new_key.filter(|_| !request.code_sign_key.is_empty());
        let versions = held
            .iter()
            .zip(&caller.host.versions)
            .filter(|(task, _)| books.still_held.contains(task))
            .map(|(_, version)| *version);
        let mut work = Work::new(
            &host,
            Budget::new(&host, (&request.work, &request.workload), versions, &memo, now),
            &request.sticky_files,
        );
        let asked = work.budget.asks();
        let mut refusal = trust.err().or(caller.banned.then_some(Refusal::Banned));
        if refusal.is_none() {
            let changed = if replaced_key.is_some() { books.kept.clone() } else { news(News::Extended) };
            self.refresh(&Vec::from_iter(changed.iter().map(|task| task.id)), &mut work).await?;
            refusal = host.admit((now - memo.time).max(0.0)).err();
        }
        if refusal.is_none() {
            self.resend(if asked { &books.lost } else { &[] }, &mut work).await?;
        }
        if asked {
            (memo.time, memo.room, memo.work) = (now, Some(room.clone()), request.work.clone());
        }

        let files = HeldFiles::new(&request.sticky_files);
        let mut search = Search::new(&view, &caller, &files, memo, !request.work.is_empty());
        let write = ContactWrite {
            volunteer: caller.volunteer,
            host: caller.host.id,
            team: caller.team,
            sequence: if assigned { 0 } else { request.sequence.max(caller.host.sequence) },
            turn: (caller.host.turn, caller.host.turn),
            memo: None,
            reports,
            claims: Vec::new(),
            reserve: None,
        };
        self.commit_and_fill(write, asked, &mut search, &mut refusal, &mut work).await?;
        metrics::TASKS_REPORTED.inc_by(due.len() as u64);
        let reported = due.len();
        self.due.post(due);

        // What follows is a courtesy, and no reason to fail a contact that has been committed.
        let recalled = if refusal.is_none() {
            self.lanes.recall(&mut search, &host, &books.kept).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        reply.abort_if_not_started.extend(recalled.iter().map(ToString::to_string));
        reply.trickles = self.collect_trickles(&news(News::Mail)).await.unwrap_or_default();
        let reasons = if asked && work.is_empty() {
            refusal.map_or_else(|| search.reasons(&self.lanes.current(), &work), |reason| vec![reason])
        } else {
            Vec::new()
        };
        let leading = reasons.first().map(<&str>::from);
        leading.inspect(|reason| metrics::EMPTY_REPLIES.with_label_values(&[reason]).inc());
        tracing::debug!(host = caller.host.id.0, reported, no_work = leading.map(tracing::field::display), "contact");
        let out_of_disk = reasons.iter().any(|reason| matches!(reason, Refusal::Disk { .. })).then_some(caller.host.id);
        reply.delete_files = files
            .to_delete(&self.store, policy.retention.sticky_files.as_secs_f64(), out_of_disk)
            .await
            .unwrap_or_default();
        reply.delete_files.append(&mut work.deletions);
        if !asked {
            reply.messages.clear();
        }
        reply.messages.splice(0..0, reasons.iter().map(Refusal::to_string));

        let idle = work.is_empty() && !request.work.is_empty() && (asked || books.still_held.is_empty());
        let delay = match refusal {
            Some(Refusal::OldClient { .. } | Refusal::NoAnonymous) if books.still_held.is_empty() => LONG_DELAY,
            _ => policy.hosts.request_delay.max(policy.hosts.min_work_interval.mul_f64(1.01) + Duration::from_secs(1)),
        };
        let call_back = if trust == Err(Refusal::ChangingKey) || !recalled.is_empty() {
            delay
        } else if idle {
            // Spread out, so that hosts that went idle together do not return together.
            self.idle_poll.mul_f64(rand::random_range(0.75..1.25)).max(delay)
        } else {
            Duration::ZERO
        };
        Ok(ContactResponse {
            new_host_id: assigned.then_some(caller.host.id.0),
            code_sign_key: new_key.map(|key| key.text.clone()).unwrap_or_default(),
            key_endorsement: replaced_key.map(|key| key.endorsement.clone().into()).unwrap_or_default(),
            work: work.into_groups(),
            delay_seconds: delay.as_secs() as u32,
            call_back_seconds: call_back.as_secs() as u32,
            ..reply
        })
    }

    /// Commits the contact together with the first tasks for it, and goes on until the host has enough or nothing is left.
    async fn commit_and_fill<'a>(
        &self,
        mut write: ContactWrite,
        asked: bool,
        search: &mut Search<'a>,
        refusal: &mut Option<Refusal<'a>>,
        work: &mut Work<'a>,
    ) -> Result<(), Status> {
        // Whether the stored counts include claims that were lost.
        let (limited, mut overcounted) = (search.view.tree.is_limited(), false);
        for round in 0..MAX_ROUNDS {
            // Under limits, the room that the host's own reports make must be there before its work is chosen.
            let reports_first = round == 0 && !write.reports.is_empty() && limited;
            let (mut picks, mut standing) = (Vec::new(), None);
            if refusal.is_none() && search.is_worthwhile(work) && !reports_first && round + 1 < MAX_ROUNDS {
                // Reports are taken even while the cache or the feeder is down.
                match self.lanes.pick(search, work).await {
                    Ok(picked) => (picks, standing) = (picked.0, Some(picked.1)),
                    Err(status) => {
                        tracing::debug!("no work can be chosen: {}", status.message());
                        *refusal = Some(Refusal::Unavailable);
                    }
                }
            }
            let (claims, reserve) = (picks.iter().map(|pick| pick.claim.clone()).collect(), search.reserve.take());
            if picks.is_empty() && reserve.is_none() && round > 0 && !overcounted {
                break;
            }
            let memo = (asked || overcounted || !picks.is_empty()).then(|| {
                let mut hoped = work.budget.clone();
                picks.iter().for_each(|pick| hoped.take(work.host, &pick.lane, &pick.fit, 1));
                HostMemo { day: hoped.day, counts: hoped.today, ..search.memo.clone() }.encode_to_vec()
            });
            write.turn = (write.turn.1, if memo.is_some() { rand::random() } else { write.turn.1 });
            let contact = ContactWrite { claims, reserve, memo, reports: std::mem::take(&mut write.reports), ..write };
            let won = match self.commit.submit(Write { contact, standing }).await {
                Ok(won) => won,
                Err(status) if round == 0 => return Err(status),
                Err(_) => break,
            };
            overcounted = won.copies.len() < picks.len();
            if overcounted && (limited || won.stale) {
                self.lanes.give_back(&picks);
            }
            metrics::TASKS_SENT.inc_by(won.copies.len() as u64);
            for (place, sent) in won.copies {
                telemetry::link(&picks[place].lane.settings.trace, picks[place].claim.workunit.0);
                work.add(&picks[place].lane, &picks[place].fit, sent);
            }
            if won.stale {
                *refusal = Some(Refusal::TooSoon);
            }
            if won.stale || picks.is_empty() && !reports_first {
                break;
            }
        }
        Ok(())
    }
}

/// The part of a reply that depends on nothing in the request but the host.
fn introduce(caller: &Caller, host: &Applicant, now: f64) -> ContactResponse {
    let ((credit, recent_credit), (host_credit, host_recent_credit)) =
        (Earnings::shown(caller.earnings, now), Earnings::shown(caller.host.earnings, now));
    let (team_id, team_name, advice) =
        (caller.team.map_or(0, |team| team.0), caller.team_name.clone().unwrap_or_default(), host.advice());
    ContactResponse {
        project_name: host.catalogue.project_name.clone(),
        master_url: host.catalogue.master_url.clone(),
        account: Some(Account {
            id: caller.volunteer.0,
            name: caller.name.clone(),
            credit,
            recent_credit,
            team_id,
            team_name,
            cross_project_id: if caller.is_weak { String::new() } else { caller.cpid.clone() },
            email_hash: if caller.is_weak || caller.email.is_empty() {
                String::new()
            } else {
                md5_hex(&[&caller.email])
            },
            public_cpid: md5_hex(&[&caller.cpid, &caller.email]),
            create_time: caller.created_at,
        }),
        links: host
            .rulebook
            .policy
            .site
            .links
            .iter()
            .map(|(name, url)| Link { name: name.clone(), url: url.clone() })
            .collect(),
        host_credit,
        host_recent_credit,
        preferences: host.dossier.preferences.clone(),
        venue: caller.host.venue.clone(),
        send_workload: host.rulebook.policy.deadlines.check == DeadlineCheck::Simulate,
        messages: advice.messages,
        notices: advice.notices,
        unused_processors: advice.unused_processors,
        ..ContactResponse::default()
    }
}

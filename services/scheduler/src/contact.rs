//! One contact, from the request to the reply.

use std::time::Duration;

use muster_dispatch::{Applicant, Budget, Refusal};
use muster_model::{Outcome, TaskName};
use muster_proto::{ContactRequest, ContactResponse};
use muster_runtime::metrics;
use muster_store::{
    contacts::{ContactWrite, Report},
    hosts::News,
};
use tonic::Status;

use crate::{Scheduler, plan::Search, reply, rules, sticky::HeldFiles, work::Work};

impl Scheduler {
    pub(crate) async fn handle_contact(&self, mut request: ContactRequest) -> Result<ContactResponse, Status> {
        // Who is calling.
        let (info, room) = (request.host.take().unwrap_or_default(), request.room.take().unwrap_or_default());
        let (mut caller, assigned) = self.identify(&request, &info).await?;
        let view = self.catalogue.at(&self.store, caller.generation).await?;
        let facts = self.facts.get(&self.store).await?;
        let (policy, now) = (&view.rulebook.policy, caller.now);
        let dossier = caller.take_dossier();
        let mut memo = std::mem::take(&mut caller.host.memo.0);
        let host = Applicant::new((&info, &room, &dossier), (&view, &view.rulebook, &facts), rand::random());

        // What it reports, and how the tasks that it has differ from those on record. Reports that cannot be used are
        // acknowledged too, or the client would repeat them for ever.
        let acknowledged = request.reports.iter().map(|report| report.name.clone()).collect();
        let held = Vec::from_iter(caller.host.held());
        let reports = usable_reports(std::mem::take(&mut request.reports), &held, &host, info.cpus);
        let due: Vec<i64> = reports.iter().map(|report| report.task.id.workunit().0).collect();
        let books = rules::compare(&held, &reports, request.other_tasks.as_ref());
        let news = |news| Vec::from_iter(caller.host.with(news).filter(|task| books.kept.contains(task)));
        let mut reply = ContactResponse {
            acknowledged,
            trickles_acknowledged: !request.trickles.is_empty(),
            ..reply::introduce(&caller, &host, now)
        };
        (reply.abort, reply.abort_if_not_started) = self.aborts(caller.volunteer, &books.unknown).await?;
        reply.abort.extend(news(News::Cancelled).iter().map(ToString::to_string));
        reply.abort_if_not_started.extend(news(News::Unneeded).iter().map(ToString::to_string));
        self.take_trickles(caller.volunteer, &request.trickles).await?;

        // Whether it may have work, and what it is sent again.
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

        // New work, and the commit.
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

        // When it is to call again.
        let idle = work.is_empty() && !request.work.is_empty() && (asked || books.still_held.is_empty());
        let delay = reply::delay(policy, refusal.as_ref(), !books.still_held.is_empty());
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
}

fn usable_reports(reports: Vec<muster_proto::Report>, held: &[TaskName], host: &Applicant, cpus: u32) -> Vec<Report> {
    let mut reports = rules::reports(reports, held, cpus);
    // A success only mends a quota that has fallen, so it is usually not worth the credit service's time.
    let full = host.rulebook.policy.limits.daily_quota;
    if host.dossier.standings.iter().all(|standing| standing.quota(full) >= full) {
        reports.iter_mut().for_each(|report| _ = report.outcome.take_if(|outcome| *outcome == Outcome::Success));
    }
    reports
}

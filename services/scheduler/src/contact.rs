//! One contact, from the request to the reply.

use muster_proto::{Account, ContactRequest, ContactResponse};
use muster_store::contacts::ContactWrite;
use tonic::Status;

use crate::{
    Scheduler,
    dispatch::Search,
    identity::Identity,
    rules::{self, Machine, NoWork},
    work::Work,
};

/// Keeps a client with short tasks from calling for each one.
const DELAY_SECONDS: u32 = 5;
/// Each round after the first makes up for candidates that other hosts won.
const MAX_ROUNDS: usize = 16;

impl Scheduler {
    pub(crate) async fn handle_contact(&self, mut request: ContactRequest) -> Result<ContactResponse, Status> {
        let description = rules::describe(request.host.take().unwrap_or_default());
        let Identity { caller, host, assigned } = self.identify(&request, &description).await?;
        let catalogue = self.catalogue.at(&self.store, caller.generation).await?;
        let machine = Machine::new(&description, &request.room.unwrap_or_default());

        // Reports that cannot be used are acknowledged too, or the client would repeat them for ever.
        let acknowledged: Vec<String> = request.reports.iter().map(|report| report.name.clone()).collect();
        let reports = rules::reports(std::mem::take(&mut request.reports), &host.held, description.cpus);
        let due: Vec<i64> = reports.iter().map(|report| report.task.id.workunit().0).collect();
        let books = rules::compare(&host.held, &reports, request.other_tasks.as_ref());
        let (abort, abort_if_not_started) = self.aborts(caller.volunteer, books.unknown).await?;

        let project_key = catalogue.code_sign_key.as_deref().unwrap_or_default();
        let trusts_us = request.code_sign_key.is_empty() || request.code_sign_key.trim() == project_key.trim();
        let appetite = rules::appetite(&request.work.unwrap_or_default(), &machine, books.still_held);
        let asked = rules::asks_for_work(&appetite);
        let mut work = Work::new(&catalogue, &machine, appetite);
        let mut refusal = match () {
            () if !trusts_us => Some(NoWork::ForeignKey),
            () if appetite.max_tasks == 0 => Some(NoWork::HoldsTooMany),
            () => None,
        };
        if asked && trusts_us {
            self.resend(&books.lost, &mut work).await?;
        }

        let sequence = if assigned { 0 } else { request.sequence };
        let mut search = Search::new(caller.volunteer, host.id);
        let mut reports = Some(reports);
        for _ in 0..MAX_ROUNDS {
            let mut picks = Vec::new();
            if refusal.is_none() && work.wants_more() {
                // Reports are taken even while the cache or the feeder is down.
                picks = self.lanes.pick(&mut search, &work).await.unwrap_or_else(|status| {
                    tracing::debug!("no work can be chosen: {}", status.message());
                    refusal = Some(NoWork::Unavailable);
                    Vec::new()
                });
            }
            let first = reports.is_some();
            if picks.is_empty() && !first {
                break;
            }
            let claims = picks.iter().map(|pick| pick.claim.clone()).collect();
            let reports = reports.take().unwrap_or_default();
            let write = ContactWrite { volunteer: caller.volunteer, host: host.id, sequence, reports, claims };
            match self.commit.submit(write).await {
                Ok(won) => won
                    .into_iter()
                    .for_each(|(place, sent)| work.add(&picks[place].lane, picks[place].claim.version, sent)),
                Err(status) if first => return Err(status),
                Err(_) => break,
            }
            if picks.is_empty() {
                break;
            }
        }
        self.due.post(due);

        let work = work.into_groups();
        let idle = work.is_empty() && request.work.is_some() && (asked || books.still_held == 0);
        let reasons = refusal.map_or_else(|| search.reasons(), |reason| vec![reason]);
        Ok(ContactResponse {
            project_name: catalogue.project_name.clone(),
            master_url: catalogue.master_url.clone(),
            account: Some(Account { id: caller.volunteer.0, name: caller.name, credit: caller.credit.credits() }),
            new_host_id: assigned.then_some(host.id.0),
            host_credit: host.credit.credits(),
            code_sign_key: if request.code_sign_key.is_empty() { project_key.to_owned() } else { String::new() },
            acknowledged,
            abort,
            abort_if_not_started,
            messages: if asked && work.is_empty() {
                reasons.iter().map(NoWork::to_string).collect()
            } else {
                Vec::new()
            },
            work,
            delay_seconds: DELAY_SECONDS,
            // Spread out, so that hosts that went idle together do not return together.
            call_back_seconds: if idle {
                self.idle_poll.mul_f64(rand::random_range(0.75..1.25)).as_secs() as u32
            } else {
                0
            },
        })
    }
}

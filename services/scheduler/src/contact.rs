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
        let room = request.room.unwrap_or_default();
        let description = rules::describe(request.host.take().unwrap_or_default(), &room);
        let Identity { caller, host, assigned } = self.identify(&request, &description).await?;
        let catalogue = self.catalogue.at(&self.store, caller.generation).await?;
        let machine = Machine::new(&description, &room, caller.beta_tester);

        // Reports that cannot be used are acknowledged too, or the client would repeat them for ever.
        let acknowledged: Vec<String> = request.reports.iter().map(|report| report.name.clone()).collect();
        let reports = rules::reports(std::mem::take(&mut request.reports), &host.held, description.cpus);
        let due: Vec<i64> = reports.iter().map(|report| report.task.id.workunit().0).collect();
        let books = rules::compare(&host.held, &reports, request.other_tasks.as_ref());
        let (mut abort, abort_if_not_started) = self.aborts(caller.volunteer, books.unknown).await?;
        abort.extend(books.kept.iter().filter(|task| host.cancelled.contains(&task.id)).map(ToString::to_string));

        let (new_key, trust) = rules::next_key(&catalogue.code_sign_keys, &request.code_sign_key);
        let replaced_key = new_key.filter(|_| !request.code_sign_key.is_empty());
        let appetite = rules::appetite(&request.work.unwrap_or_default(), &machine, books.still_held);
        let asked = rules::asks_for_work(&appetite);
        let mut work = Work::new(&catalogue, &machine, appetite);
        let mut refusal = trust.err().or(caller.banned.then_some(NoWork::Banned));
        if refusal.is_none() {
            let changed =
                books.kept.iter().map(|task| task.id).filter(|id| replaced_key.is_some() || host.extended.contains(id));
            self.refresh(&changed.collect::<Vec<_>>(), &mut work).await?;
            self.resend(if asked { &books.lost } else { &[] }, &mut work).await?;
            refusal = (appetite.max_tasks == 0).then_some(NoWork::HoldsTooMany);
        }

        let sequence = if assigned { 0 } else { request.sequence };
        let write = ContactWrite { volunteer: caller.volunteer, host: host.id, sequence, reports, claims: Vec::new() };
        let reasons = self.commit_and_fill(write, refusal, &mut work).await?;
        self.due.post(due);

        let work = work.into_groups();
        let idle = work.is_empty() && request.work.is_some() && (asked || books.still_held == 0);
        Ok(ContactResponse {
            project_name: catalogue.project_name.clone(),
            master_url: catalogue.master_url.clone(),
            account: Some(Account { id: caller.volunteer.0, name: caller.name, credit: caller.credit.credits() }),
            new_host_id: assigned.then_some(host.id.0),
            host_credit: host.credit.credits(),
            code_sign_key: new_key.map(|key| key.text.clone()).unwrap_or_default(),
            key_endorsement: replaced_key.map(|key| key.endorsement.clone().into()).unwrap_or_default(),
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
            call_back_seconds: if trust == Err(NoWork::ChangingKey) {
                DELAY_SECONDS
            } else if idle {
                self.idle_poll.mul_f64(rand::random_range(0.75..1.25)).as_secs() as u32
            } else {
                0
            },
        })
    }

    /// Commits the contact together with the first tasks for it, and goes on until the host has enough or nothing is
    /// left. Gives the reasons why it got no more.
    async fn commit_and_fill(
        &self,
        mut write: ContactWrite,
        mut refusal: Option<NoWork>,
        work: &mut Work<'_>,
    ) -> Result<Vec<NoWork>, Status> {
        let mut search = Search::new(write.volunteer, write.host);
        for round in 0..MAX_ROUNDS {
            let mut picks = Vec::new();
            if refusal.is_none() && work.wants_more() {
                // Reports are taken even while the cache or the feeder is down.
                picks = self.lanes.pick(&mut search, work).await.unwrap_or_else(|status| {
                    tracing::debug!("no work can be chosen: {}", status.message());
                    refusal = Some(NoWork::Unavailable);
                    Vec::new()
                });
            }
            if picks.is_empty() && round > 0 {
                break;
            }
            let (claims, reports) =
                (picks.iter().map(|pick| pick.claim.clone()).collect(), std::mem::take(&mut write.reports));
            let won = match self.commit.submit(ContactWrite { claims, reports, ..write }).await {
                Ok(won) => won,
                Err(status) if round == 0 => return Err(status),
                Err(_) => break,
            };
            for (place, sent) in won {
                work.add(&picks[place].lane, picks[place].claim.version, sent);
            }
            if picks.is_empty() {
                break;
            }
        }
        Ok(refusal.map_or_else(|| search.reasons(), |reason| vec![reason]))
    }
}

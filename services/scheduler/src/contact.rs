//! One contact, from the request to the reply.

use muster_proto::{Account, ContactRequest, ContactResponse};
use muster_store::contacts::ContactWrite;
use tonic::Status;

use crate::{
    Scheduler,
    identity::Identity,
    plan::Search,
    rules::{self, Appetite, Machine, NoWork},
    standing::Write,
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
        let (mut abort, mut abort_if_not_started) = self.aborts(caller.volunteer, books.unknown).await?;
        abort.extend(books.kept.iter().filter(|task| host.cancelled.contains(&task.id)).map(ToString::to_string));

        let (new_key, trust) = rules::next_key(&catalogue.code_sign_keys, &request.code_sign_key);
        let replaced_key = new_key.filter(|_| !request.code_sign_key.is_empty());
        let appetite = Appetite::new(&request.work, &machine, books.still_held);
        let asked = appetite.asks();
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
        let write = ContactWrite {
            volunteer: caller.volunteer,
            host: host.id,
            sequence,
            reports,
            claims: Vec::new(),
            reserve: None,
        };
        let mut search = Search::new(caller.volunteer, host.id, &caller.pool, &catalogue);
        self.commit_and_fill(write, &mut search, &mut refusal, &mut work).await?;
        self.due.post(due);
        // Calling work back is a courtesy to another queue, and no reason to fail a contact.
        let recalled = if refusal.is_none() {
            self.lanes.recall(&mut search, &work, &books.kept).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        abort_if_not_started.extend(recalled.iter().map(ToString::to_string));
        let reasons = refusal.map_or_else(|| search.reasons(), |reason| vec![reason]);

        let work = work.into_groups();
        let idle = work.is_empty() && !request.work.is_empty() && (asked || books.still_held == 0);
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
            call_back_seconds: if trust == Err(NoWork::ChangingKey) || !recalled.is_empty() {
                DELAY_SECONDS
            } else if idle {
                self.idle_poll.mul_f64(rand::random_range(0.75..1.25)).as_secs() as u32
            } else {
                0
            },
        })
    }

    /// Commits the contact together with the first tasks for it, and goes on until the host has enough or nothing is left.
    async fn commit_and_fill(
        &self,
        mut write: ContactWrite,
        search: &mut Search<'_>,
        refusal: &mut Option<NoWork>,
        work: &mut Work<'_>,
    ) -> Result<(), Status> {
        for round in 0..MAX_ROUNDS {
            // Under limits, the room that the host's own reports make must be there before its work is chosen.
            let reports_first = round == 0 && !write.reports.is_empty() && work.catalogue.tree.is_limited();
            let (mut picks, mut standing) = (Vec::new(), None);
            if refusal.is_none() && work.wants_more() && !reports_first {
                // Reports are taken even while the cache or the feeder is down.
                match self.lanes.pick(search, work).await {
                    Ok(picked) => (picks, standing) = (picked.0, Some(picked.1)),
                    Err(status) => {
                        tracing::debug!("no work can be chosen: {}", status.message());
                        *refusal = Some(NoWork::Unavailable);
                    }
                }
            }
            let (claims, reserve) = (picks.iter().map(|pick| pick.claim.clone()).collect(), search.reserve.take());
            if picks.is_empty() && reserve.is_none() && round > 0 {
                break;
            }
            let contact = ContactWrite { claims, reserve, reports: std::mem::take(&mut write.reports), ..write };
            let won = match self.commit.submit(Write { contact, standing }).await {
                Ok(won) => won,
                Err(status) if round == 0 => return Err(status),
                Err(_) => break,
            };
            if won.len() < picks.len() && work.catalogue.tree.is_limited() {
                self.lanes.give_back(&picks);
            }
            for (place, sent) in won {
                work.add(&picks[place].lane, picks[place].version, sent);
            }
            if picks.is_empty() && !reports_first {
                break;
            }
        }
        Ok(())
    }
}

//! Chooses work and commits it, in as many rounds as it takes. The first also commits the contact's reports.

use muster_dispatch::Refusal;
use muster_proto::HostMemo;
use muster_runtime::{metrics, telemetry};
use muster_store::contacts::ContactWrite;
use prost::Message;
use tonic::Status;

use crate::{Scheduler, plan::Search, standing::Write, work::Work};

/// Each round after the first makes up for candidates that other hosts won.
const MAX_ROUNDS: usize = 16;
/// A refill that overlaps a large send brings its jobs back, and a host that wants few would never get past them.
const ROUNDS_PER_MEND: usize = 4;

impl Scheduler {
    /// Commits the contact together with the first tasks for it, and goes on until the host has enough or nothing is left.
    pub(crate) async fn commit_and_fill<'a>(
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
            // The last round only sets the stored counts right.
            if round + 1 == MAX_ROUNDS {
                refusal.get_or_insert(Refusal::Unavailable);
            }
            // Under limits, the room that the host's own reports make must be there before its work is chosen.
            let reports_first = round == 0 && !write.reports.is_empty() && limited;
            let (mut picks, mut standing) = (Vec::new(), None);
            if refusal.is_none() && search.is_worthwhile(work) && !reports_first {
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
                Err(_) => {
                    refusal.get_or_insert(Refusal::Unavailable);
                    break;
                }
            };
            overcounted = won.copies.len() < picks.len();
            if overcounted && (round + 1) % ROUNDS_PER_MEND == 0 {
                // If this fails, the next rounds are no worse off.
                _ = self.lanes.mend(&picks).await;
            } else if overcounted && (limited || won.stale) {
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

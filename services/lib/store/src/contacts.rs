//! What a contact writes: reports taken and copies sent.

use muster_model::{
    BatchId, Bond, Charge, Holder, HostId, Outcome, ResultState, TaskName, TeamId, VersionId, VolunteerId, WorkunitId,
};
use muster_queues::Ledger;
use sqlx::{PgConnection, query_as};

use crate::{Error, Result, Statement, Store, each, queues};

#[derive(Debug, Clone)]
pub struct ContactWrite {
    pub volunteer: VolunteerId,
    pub host: HostId,
    pub sequence: i32,
    pub team: Option<TeamId>,
    /// The host's turn as it was read, and as it is to be. Unless it is still the first, nothing is sent.
    pub turn: (i64, i64),
    /// An encoded memo, if it has changed.
    pub memo: Option<Vec<u8>>,
    /// At most one for a result.
    pub reports: Vec<Report>,
    pub claims: Vec<SendClaim>,
    /// Room to keep for a wide task. Only [`Store::commit_within_limits`] does so.
    pub reserve: Option<Slot>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub task: TaskName,
    pub state: ResultState,
    pub exit_status: i32,
    pub cpu_seconds: f32,
    pub elapsed_seconds: f32,
    pub stderr: String,
    /// Unset where it would not change the host's standing.
    pub outcome: Option<Outcome>,
}

/// A bid for a copy of a workunit.
#[derive(Debug, Clone)]
pub struct SendClaim {
    pub workunit: WorkunitId,
    pub holder: Holder,
    pub version: VersionId,
    pub nonce: i64,
    pub seconds_allowed: u32,
    pub slot: Slot,
    pub peak_flops: f32,
    pub bond: Bond,
    /// If this is the first copy, no other is wanted.
    pub trusted: bool,
    /// A limit has turned it down.
    pub refused: bool,
}

/// What one task of a batch is charged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    pub batch: BatchId,
    pub ledger: Ledger,
    pub width: u32,
}

/// A copy that a host now holds.
#[derive(Debug, sqlx::FromRow)]
pub struct Sent {
    #[sqlx(flatten)]
    pub task: TaskName,
    pub fpops: i64,
    pub arguments: String,
    /// Packed digests.
    pub inputs: Vec<u8>,
    /// Unix time.
    pub deadline: i64,
}

/// What one contact's claims came to.
#[derive(Debug, Default)]
pub struct Won {
    /// With each one's place among its claims.
    pub copies: Vec<(usize, Sent)>,
    /// Another contact of the host has been sent work since this one began.
    pub stale: bool,
}

#[derive(sqlx::FromRow)]
struct SentRow {
    /// Its place among the sorted claims, from 1; or minus the id of a host that is stale.
    claim: i32,
    #[sqlx(flatten)]
    sent: Sent,
}

impl Store {
    /// Commits a group of contacts. Gives what each has won.
    ///
    /// A claim is lost if the workunit wants no more copies, or not from this host. A report is ignored unless its
    /// result is the volunteer's and is still unreported.
    pub async fn commit_contacts(&self, contacts: &[ContactWrite]) -> Result<Vec<Won>> {
        let group = Group::of(contacts)?;
        Ok(group.winnings(self.all(group.statement()).await?))
    }

    /// The same, under a lock that every send to a tree with limits takes. `judge` is given the catalogue's generation
    /// and the charges as they are under that lock, and marks the claims and reservations that may not be made.
    pub async fn commit_within_limits(
        &self,
        mut contacts: Vec<ContactWrite>,
        judge: impl FnOnce(i64, &[Charge], &mut [ContactWrite]),
    ) -> Result<Vec<Won>> {
        self.bounded(async {
            let mut transaction = self.pool().begin().await?;
            let generation = queues::lock(&mut transaction, queues::Lock::Sends).await?;
            judge(generation, &query_as(queues::CHARGES).fetch_all(&mut *transaction).await?, &mut contacts);
            let group = Group::of(&contacts)?;
            let won = group.winnings(group.statement().fetch_all(&mut *transaction).await?);
            write_reservations(&mut transaction, &contacts, &won).await?;
            transaction.commit().await?;
            Ok(won)
        })
        .await
    }
}

/// Ends those that a wide task has now used, and makes the new ones.
async fn write_reservations(connection: &mut PgConnection, contacts: &[ContactWrite], won: &[Won]) -> Result<()> {
    const END: &str = "DELETE FROM reservation WHERE expires_at < now()
        OR (batch_id, ledger, slots) IN (SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[]))";
    const MAKE: &str = "INSERT INTO reservation
        SELECT *, now() + interval '5 minutes' FROM unnest($1::bigint[], $2::text[], $3::bigint[])
        ON CONFLICT (batch_id, ledger) DO UPDATE SET slots = excluded.slots, expires_at = excluded.expires_at";
    let sent = contacts
        .iter()
        .zip(won)
        .flat_map(|(contact, won)| won.copies.iter().map(|(place, _)| &contact.claims[*place].slot));
    let used = Vec::from_iter(sent.filter(|slot| slot.width > 1));
    let mut new = Vec::from_iter(contacts.iter().flat_map(|contact| &contact.reserve));
    new.sort_by_key(|slot| (slot.batch, &slot.ledger));
    new.dedup_by_key(|slot| (slot.batch, &slot.ledger));
    for (sql, slots) in [(END, used), (MAKE, new)].into_iter().filter(|(_, slots)| !slots.is_empty()) {
        sqlx::query(sql)
            .bind(each(&slots, |slot| slot.batch))
            .bind(each(&slots, |slot| slot.ledger.to_string()))
            .bind(each(&slots, |slot| i64::from(slot.width)))
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

/// Contacts' hosts, claims and reports, each in the order in which their rows are locked.
struct Group<'a> {
    contacts: &'a [ContactWrite],
    hosts: Vec<&'a ContactWrite>,
    /// Each with its contact's place in the group, and its own among that contact's claims.
    claims: Vec<(&'a SendClaim, &'a ContactWrite, (usize, usize))>,
    reports: Vec<(&'a Report, VolunteerId)>,
}

impl<'a> Group<'a> {
    fn of(contacts: &'a [ContactWrite]) -> Result<Self> {
        let (mut hosts, mut claims, mut reports) = (Vec::from_iter(contacts), Vec::new(), Vec::new());
        for (owner, contact) in contacts.iter().enumerate() {
            let allowed = contact.claims.iter().enumerate().filter(|(_, claim)| !claim.refused);
            claims.extend(allowed.map(|(place, claim)| (claim, contact, (owner, place))));
            reports.extend(contact.reports.iter().map(|report| (report, contact.volunteer)));
        }
        hosts.sort_by_key(|contact| contact.host);
        claims.sort_by_key(|(claim, ..)| (claim.workunit, claim.holder));
        claims.dedup_by(|(later, ..), (kept, ..)| {
            later.workunit == kept.workunit && (later.holder == kept.holder || later.bond != kept.bond)
        });
        reports.sort_by_key(|(report, _)| report.task.id);
        // One of the two could be a forgery that hides the other.
        if reports.windows(2).any(|pair| pair[0].0.task.id == pair[1].0.task.id)
            || hosts.windows(2).any(|pair| pair[0].host == pair[1].host)
        {
            return Err(Error::Overlap);
        }
        Ok(Self { contacts, hosts, claims, reports })
    }

    fn statement(&self) -> Statement<'a, SentRow> {
        let Self { hosts, claims, reports, .. } = self;
        query_as(include_str!("sql/commit_contacts.sql"))
            .bind(each(hosts, |contact| contact.host))
            .bind(each(hosts, |contact| contact.sequence))
            .bind(each(hosts, |contact| contact.turn.0))
            .bind(each(hosts, |contact| contact.turn.1))
            .bind(each(hosts, |contact| contact.memo.as_deref()))
            .bind(each(claims, |(claim, ..)| claim.workunit))
            .bind(each(claims, |(claim, ..)| claim.holder))
            .bind(each(claims, |(_, contact, _)| contact.volunteer))
            .bind(each(claims, |(_, contact, _)| contact.host))
            .bind(each(claims, |(_, contact, _)| contact.team.unwrap_or(TeamId(0))))
            .bind(each(claims, |(claim, ..)| claim.version))
            .bind(each(claims, |(claim, ..)| claim.nonce))
            .bind(each(claims, |(claim, ..)| claim.seconds_allowed as i32))
            .bind(each(claims, |(claim, ..)| claim.slot.ledger.to_string()))
            .bind(each(claims, |(claim, ..)| claim.slot.width as i32))
            .bind(each(claims, |(claim, ..)| claim.peak_flops))
            .bind(each(claims, |(claim, ..)| claim.bond.0))
            .bind(each(claims, |(claim, ..)| claim.trusted))
            .bind(each(reports, |(report, _)| report.task.id))
            .bind(each(reports, |(report, _)| report.task.nonce))
            .bind(each(reports, |(_, volunteer)| *volunteer))
            .bind(each(reports, |(report, _)| report.state))
            .bind(each(reports, |(report, _)| report.exit_status))
            .bind(each(reports, |(report, _)| report.cpu_seconds))
            .bind(each(reports, |(report, _)| report.elapsed_seconds))
            .bind(each(reports, |(report, _)| report.stderr.as_str()))
            .bind(each(reports, |(report, _)| report.outcome))
    }

    fn winnings(&self, rows: Vec<SentRow>) -> Vec<Won> {
        let mut won = each(self.contacts, |_| Won::default());
        for row in rows {
            if let Ok(claim) = usize::try_from(row.claim - 1) {
                let (.., (owner, place)) = self.claims[claim];
                won[owner].copies.push((place, row.sent));
            } else if let Some(owner) = self.contacts.iter().position(|contact| contact.host.0 == -row.claim) {
                won[owner].stale = true;
            }
        }
        won
    }
}

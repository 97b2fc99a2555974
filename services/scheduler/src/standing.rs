//! This scheduler's view of the queues, and the check of limits at commit.
//!
//! Order needs only a recent view, kept up with this scheduler's own sends. Limits need the truth, so a send to a tree
//! that has any is judged again under a lock in Postgres.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_model::{BatchId, Charge, Lane};
use muster_queues::{Book, Ledger, Load};
use muster_store::{
    Store,
    catalogue::View,
    contacts::{ContactWrite, Slot, Won},
};
use tonic::Status;

const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// A reading may have been slow only because it was held up.
const MAX_LIFETIME: Duration = Duration::from_secs(20);
/// Reading the charges takes at most one part in this many of the time.
const LIFETIME_PER_READ_TIME: u32 = 200;

/// The lanes that want copies, by batch.
#[derive(Default)]
pub struct Directory {
    pub version: String,
    pub batches: HashMap<BatchId, Vec<Arc<Lane>>>,
    /// Those of them that are open broadcasts.
    pub broadcasts: Vec<Arc<Lane>>,
}

#[derive(Default)]
pub struct Standing {
    pub directory: Arc<Directory>,
    view: Arc<View>,
    charges: Vec<Charge>,
    /// When the reading began, and how long it took.
    read: Option<(Instant, Duration)>,
    books: Mutex<HashMap<Ledger, Book>>,
}

impl Standing {
    pub async fn read(store: &Store, directory: Arc<Directory>, view: Arc<View>) -> Result<Self, Status> {
        let started = Instant::now();
        let charges = store.charges().await?;
        Ok(Self { directory, view, charges, read: Some((started, started.elapsed())), books: Mutex::default() })
    }

    /// Whether it will do for a search that began at `asked`.
    pub fn is_fresh(&self, view: &View, asked: Instant) -> bool {
        let Some((at, took)) = self.read.filter(|_| self.view.generation >= view.generation) else { return false };
        at >= asked
            || !view.tree.is_limited()
                && at.elapsed() < (took * LIFETIME_PER_READ_TIME).clamp(MIN_LIFETIME, MAX_LIFETIME)
    }

    fn book(&self, ledger: &Ledger, charges: &[Charge]) -> Book {
        let now = muster_runtime::unix_time();
        Book::of(
            &self.view.tree,
            ledger,
            &self.view,
            self.directory.batches.values().flatten().map(|lane| &**lane),
            charges,
            now,
        )
    }

    pub fn with_book<T>(&self, ledger: &Ledger, use_it: impl FnOnce(&mut Book) -> T) -> T {
        let mut books = self.books.lock().expect("no holder panics");
        use_it(books.entry(ledger.clone()).or_insert_with(|| self.book(ledger, &self.charges)))
    }

    /// Refuses the claims and reservations that the limits do not allow, given the true `charges`.
    fn judge(&self, generation: i64, charges: &[Charge], contacts: &mut [ContactWrite]) {
        let mut books = HashMap::new();
        let mut allows = |Slot { batch, ledger, width }: &Slot, reserving: bool| {
            let book = books.entry(ledger.clone()).or_insert_with(|| self.book(ledger, charges));
            let allowed = generation == self.view.generation
                && book.knows(*batch)
                && if reserving { book.may_reserve(*batch, *width) } else { book.room(*batch, *width).is_ok() };
            if allowed {
                // A task takes the place of its batch's hold.
                book.keep_room(*batch, if reserving { *width } else { 0 });
                book.charge(*batch, Load::of((!reserving).into(), *width, 0.0));
            }
            allowed
        };
        for contact in contacts {
            contact.claims.iter_mut().for_each(|claim| claim.refused = !allows(&claim.slot, false));
            contact.reserve.take_if(|slot| !allows(slot, true));
        }
    }
}

#[derive(Clone)]
pub struct Write {
    pub contact: ContactWrite,
    /// What its claims were chosen from.
    pub standing: Option<Arc<Standing>>,
}

pub async fn commit(store: Store, writes: Arc<[Write]>) -> Result<Vec<Won>, Status> {
    let contacts = Vec::from_iter(writes.iter().map(|write| write.contact.clone()));
    let sending = writes.iter().filter(|write| !write.contact.claims.is_empty() || write.contact.reserve.is_some());
    let newest = sending
        .filter_map(|write| write.standing.as_deref())
        .max_by_key(|standing| (standing.view.generation, standing.read));
    Ok(match newest.filter(|standing| standing.view.tree.is_limited()) {
        Some(standing) => {
            store
                .commit_within_limits(contacts, |generation, charges, contacts| {
                    standing.judge(generation, charges, contacts)
                })
                .await?
        }
        None => store.commit_contacts(&contacts).await?,
    })
}

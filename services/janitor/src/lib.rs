//! The janitor: slow periodic work that nothing else waits for. Each chore has its own loop, so none holds up another.

mod census;
mod export;
mod pace;
mod retention;
mod roll;
mod speeds;
mod tails;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_files::Files;
use muster_runtime::{Pass, sweep};
use muster_store::{
    Store,
    catalogue::{Snapshot, View},
};
use tonic::Status;

struct Janitor {
    store: Store,
    files: Files,
    catalogue: Snapshot,
    orphans_sought: Mutex<Option<Instant>>,
}

type Chore = Result<Pass, Status>;

pub fn start(store: Store, files: Files) {
    let janitor = Arc::new(Janitor { store, files, catalogue: Snapshot::default(), orphans_sought: Mutex::default() });
    macro_rules! every {
        ($seconds:literal, $job:literal, $chore:ident) => {
            sweep($job, Duration::from_secs($seconds), janitor.clone(), |own| async move { own.$chore().await });
        };
    }
    every!(3, "fold progress and usage", fold);
    every!(10, "estimate the fleet", estimate_pools);
    every!(10, "measure hosts' speeds", measure_speeds);
    every!(10, "hasten the ends of batches", hasten_tails);
    every!(5, "delete spent files", tidy);
    every!(3, "clear retired batches", clear_retired);
    every!(5, "purge old batches", purge);
    every!(10, "export statistics", export);
    every!(600, "discard abandoned submissions", discard_abandoned);
    every!(10, "delete orphaned files", delete_orphans_if_due);
}

impl Janitor {
    async fn view(&self) -> Result<Arc<View>, Status> {
        Ok(self.catalogue.current(&self.store).await?)
    }

    async fn fold(&self) -> Chore {
        self.store.fold_progress().await?;
        self.store.compact_usage().await?;
        Ok(Pass::Finished)
    }

    async fn estimate_pools(&self) -> Chore {
        Ok(census::take(&self.store).await?)
    }

    async fn discard_abandoned(&self) -> Chore {
        for batch in self.store.abandoned_batches().await? {
            self.store.discard_batch(batch).await?;
        }
        Ok(Pass::Finished)
    }
}

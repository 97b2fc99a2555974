//! The janitor: slow periodic work that nothing else waits for.

mod census;

use std::time::Duration;

use muster_files::Files;
use muster_runtime::{Pass, sweep};
use muster_store::Store;

const FOLD_INTERVAL: Duration = Duration::from_secs(3);
const DISCARD_INTERVAL: Duration = Duration::from_secs(600);
const CENSUS_INTERVAL: Duration = Duration::from_secs(10);
const CLEAR_INTERVAL: Duration = Duration::from_secs(3);
const JOBS_PER_CLEARANCE: usize = 1000;

pub fn start(store: Store, files: Files) {
    let counter = store.clone();
    sweep("estimate the fleet", CENSUS_INTERVAL, move || census::take(counter.clone()));
    let clearer = store.clone();
    sweep("clear retired batches", CLEAR_INTERVAL, move || clear_retired(clearer.clone(), files.clone()));
    let folder = store.clone();
    sweep("fold progress and usage", FOLD_INTERVAL, move || {
        let store = folder.clone();
        async move {
            store.fold_progress().await?;
            store.compact_usage().await.map(|()| Pass::Finished)
        }
    });
    sweep("discard abandoned submissions", DISCARD_INTERVAL, move || {
        let store = store.clone();
        async move {
            for batch in store.abandoned_batches().await? {
                store.discard_batch(batch).await?;
            }
            muster_store::Result::Ok(Pass::Finished)
        }
    });
}

async fn clear_retired(store: Store, files: Files) -> Result<Pass, tonic::Status> {
    let Some(clearance) = store.next_clearance(JOBS_PER_CLEARANCE).await? else { return Ok(Pass::Finished) };
    for key in &clearance.objects {
        files.delete(key).await?;
    }
    store.clear(&clearance).await?;
    Ok(Pass::More)
}

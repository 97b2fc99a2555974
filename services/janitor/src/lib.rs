//! The janitor: slow periodic work that nothing else waits for.

use std::time::Duration;

use muster_runtime::{Pass, sweep};
use muster_store::Store;

const FOLD_INTERVAL: Duration = Duration::from_secs(3);
const DISCARD_INTERVAL: Duration = Duration::from_secs(600);

pub fn start(store: Store) {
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

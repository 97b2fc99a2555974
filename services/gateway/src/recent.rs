//! Answers that everyone gets alike, kept for a moment so that anonymous visitors cannot load the database.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use tonic::Status;

/// An answer is kept this many times as long as it took, so a small project's pages are fresh.
const LIFETIME_PER_COST: u32 = 200;
const MAX_LIFETIME: Duration = Duration::from_secs(300);

pub struct Recent<Key, Value>(quick_cache::sync::Cache<Key, (Instant, Arc<Value>)>);

impl<Key: Hash + Eq + Clone, Value> Recent<Key, Value> {
    pub fn new() -> Self {
        Self(quick_cache::sync::Cache::new(256))
    }

    pub async fn get(&self, key: Key, ask: impl Future<Output = Result<Value, Status>>) -> Result<Arc<Value>, Status> {
        self.0.remove_if(&key, |(expiry, _)| *expiry < Instant::now());
        let load = async {
            let (started, value) = (Instant::now(), ask.await?);
            Ok::<_, Status>((started + (started.elapsed() * LIFETIME_PER_COST).min(MAX_LIFETIME), Arc::new(value)))
        };
        Ok(self.0.get_or_insert_async(&key, load).await?.1)
    }
}

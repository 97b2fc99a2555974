//! Goes through all hosts, so slowly that a fleet of any size takes the same small part of the database's time.

use std::time::Instant;

use muster_model::HostId;
use muster_store::{Result, Store, census::Hosts};

use crate::pace;

const HOSTS_PER_STRETCH: i64 = 1000;

#[derive(Default)]
pub struct Roll {
    /// The stretch before, and when it was begun.
    before: Option<(Hosts, Instant)>,
}

impl Roll {
    pub async fn next(&mut self, store: &Store) -> Result<Option<Hosts>> {
        let after = match self.before {
            None => HostId(0),
            Some((hosts, _)) if hosts.count < HOSTS_PER_STRETCH => return Ok(None),
            Some((hosts, began)) => {
                tokio::time::sleep(pace::after_reading(began.elapsed())).await;
                hosts.last
            }
        };
        let began = Instant::now();
        let hosts = store.hosts_after(after, HOSTS_PER_STRETCH).await?;
        self.before = Some((hosts, began));
        Ok(Some(hosts))
    }
}

//! What is known of the fleet's speed.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_dispatch::Facts;
use sqlx::{query_as, types::Json};

use crate::{Result, Store};

const LIFETIME: Duration = Duration::from_secs(2);

/// The facts as of a moment ago.
#[derive(Default)]
pub struct RecentFacts(Mutex<Option<(Instant, Arc<Facts>)>>);

impl RecentFacts {
    pub async fn get(&self, store: &Store) -> Result<Arc<Facts>> {
        if let Some((read, facts)) = &mut *self.0.lock().expect("no holder panics") {
            if read.elapsed() < LIFETIME {
                return Ok(facts.clone());
            }
            // Others go on with the old ones meanwhile.
            *read = Instant::now();
        }
        let sql = "SELECT census, (SELECT coalesce(jsonb_object_agg(version_id, work_ratio), '{}') FROM version_ratio) FROM project";
        let (Json(census), Json(work_ratios)) = store.one(query_as(sql)).await?;
        let facts = Arc::new(Facts { census, work_ratios });
        *self.0.lock().expect("no holder panics") = Some((Instant::now(), facts.clone()));
        Ok(facts)
    }
}

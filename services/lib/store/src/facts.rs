//! What is known of the fleet's speed, and the samples that it is worked out from.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_dispatch::{
    Facts,
    facts::{ACTIVE_CREDIT, Census},
};
use muster_model::{HostId, Standing};
use muster_proto::HostMemo;
use sqlx::{query_as, types::Json};

use crate::{Page, Result, Store, hosts::Encoded};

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

#[derive(sqlx::FromRow)]
pub struct ActiveSample {
    pub id: HostId,
    /// Its benchmark.
    pub flops: f64,
    pub memo: Encoded<HostMemo>,
    pub standings: Vec<Standing>,
}

impl Store {
    /// Hosts that have been earning credit lately.
    pub async fn active_samples(&self, page: Page) -> Result<Vec<ActiveSample>> {
        let sql = "SELECT host.*, ARRAY(SELECT standing FROM standing WHERE host_id = host.id) AS standings
            FROM earnings, LATERAL (
                SELECT id, (description ->> 'flops')::double precision AS flops, memo FROM host WHERE id = earnings.id OFFSET 0
            ) AS host
            WHERE earner = 'host' AND earnings.id > $1
              AND recent * power(0.5::double precision, least((date_part('epoch', now()) - recent_at) / 604800, 100)) > $3
            ORDER BY earnings.id LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit).bind(ACTIVE_CREDIT)).await
    }

    pub async fn set_census(&self, census: &Census) -> Result<()> {
        self.execute(query_as("UPDATE project SET census = $1 WHERE census <> $1").bind(Json(census))).await
    }
}

//! Reads the whole fleet, a stretch of hosts at a time, and keeps what the janitor concludes from it.

use std::collections::BTreeMap;

use muster_dispatch::facts::{ACTIVE_CREDIT, Census};
use muster_model::{HostId, Standing};
use muster_proto::HostMemo;
use muster_queues::Slots;
use sqlx::{query_as, types::Json};

use crate::{Result, Store, hosts::Encoded};

/// The hosts whose ids are above `after`, and up to `last`.
#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Hosts {
    after: HostId,
    pub last: HostId,
    pub count: i64,
}

/// A host that is part of the fleet now.
#[derive(sqlx::FromRow)]
pub struct CensusEntry {
    pub pool: String,
    pub cpus: i64,
    #[sqlx(json)]
    pub gpus: Slots,
    /// Slots by processor type.
    #[sqlx(json)]
    pub held: Slots,
    pub valid_results: i64,
}

#[derive(sqlx::FromRow)]
pub struct ActiveSample {
    /// Its benchmark.
    pub flops: f64,
    pub memo: Encoded<HostMemo>,
    pub standings: Vec<Standing>,
}

impl Store {
    /// The next `limit` hosts, or as many as are left.
    pub async fn hosts_after(&self, after: HostId, limit: i64) -> Result<Hosts> {
        let sql = "SELECT $1 AS after, coalesce(max(id), $1) AS last, count(*)
            FROM (SELECT id FROM host WHERE id > $1 ORDER BY id LIMIT $2) AS stretch";
        self.one(query_as(sql).bind(after).bind(limit)).await
    }

    /// Those that hold a task, or have made contact within two hours.
    pub async fn census(&self, hosts: Hosts) -> Result<Vec<CensusEntry>> {
        let sql = "SELECT coalesce(nullif(host.pool, ''), volunteer.pool) AS pool, (description ->> 'cpus')::bigint AS cpus,
                (
                    SELECT coalesce(jsonb_object_agg(gpu ->> 'processor', gpu -> 'count'), '{}') FROM jsonb_array_elements(description -> 'gpus') AS gpu
                ) AS gpus, coalesce(held, '{}') AS held,
                coalesce((SELECT results FROM earnings WHERE earner = 'host' AND id = host.id), 0) AS valid_results
            FROM host, LATERAL (SELECT pool, banned FROM volunteer WHERE id = volunteer_id OFFSET 0) AS volunteer, LATERAL (
                SELECT jsonb_object_agg(processor, slots) AS held FROM (
                    SELECT split_part(ledger, '/', -1) AS processor, sum(slots) AS slots
                    FROM result WHERE host_id = host.id AND state = 'in_progress' GROUP BY 1
                ) AS by_processor
            ) AS holding
            WHERE id > $1 AND id <= $2 AND NOT host.banned AND NOT volunteer.banned
              AND (held IS NOT NULL OR contacted_at > now() - interval '2 hours')";
        self.all(query_as(sql).bind(hosts.after).bind(hosts.last)).await
    }

    pub async fn estimates(&self) -> Result<BTreeMap<String, Slots>> {
        Ok(self.one::<(Json<_>,)>(query_as("SELECT estimates FROM project")).await?.0.0)
    }

    pub async fn set_estimates(&self, estimates: &BTreeMap<String, Slots>) -> Result<()> {
        let sql = "UPDATE project SET estimates = $1, generation = generation + 1, limits_changed_at = now()";
        self.execute(query_as(sql).bind(Json(estimates))).await
    }

    /// Those that have been earning credit lately. A deleted account's hosts keep their earnings, but have no benchmark.
    pub async fn active_samples(&self, hosts: Hosts) -> Result<Vec<ActiveSample>> {
        let sql = "SELECT host.*, ARRAY(SELECT standing FROM standing WHERE host_id = host.id) AS standings
            FROM earnings, LATERAL (
                SELECT id, (description ->> 'flops')::double precision AS flops, memo FROM host WHERE id = earnings.id OFFSET 0
            ) AS host
            WHERE earner = 'host' AND earnings.id > $1 AND earnings.id <= $2 AND flops IS NOT NULL
              AND recent * power(0.5::double precision, least((date_part('epoch', now()) - recent_at) / 604800, 100)) > $3";
        self.all(query_as(sql).bind(hosts.after).bind(hosts.last).bind(ACTIVE_CREDIT)).await
    }

    pub async fn set_census(&self, census: &Census) -> Result<()> {
        self.execute(query_as("UPDATE project SET census = $1 WHERE census <> $1").bind(Json(census))).await
    }
}

//! What the public pages count and rank.

use muster_model::{AppId, Earner, Earnings, TeamId, without_address};
use sqlx::query_as;

use crate::{Result, Store};

#[derive(sqlx::FromRow)]
pub struct Leader {
    pub earnings: Earnings,
    /// Unset unless it may be shown. For a host, its owner's.
    pub name: Option<String>,
    pub detail: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct PublicTeam {
    pub id: TeamId,
    pub name: String,
    pub description: String,
    pub members: i64,
    pub is_open: bool,
    /// Unix time.
    pub created_at: f64,
    pub earnings: Option<Earnings>,
}

impl PublicTeam {
    pub fn shown(self, now: f64) -> muster_proto::PublicTeam {
        muster_proto::PublicTeam {
            id: self.id.0,
            name: without_address(&self.name),
            description: self.description,
            members: self.members as u64,
            is_open: self.is_open,
            create_time: Some(prost_types::Timestamp { seconds: self.created_at as i64, nanos: 0 }),
            credit: Some(Earnings::earned(self.earnings, now)),
        }
    }
}

#[derive(sqlx::FromRow)]
pub struct Population {
    pub with_credit: i64,
    pub with_recent_credit: i64,
    pub new: i64,
}

impl Store {
    /// Totals change too often to be worth an index, so this reads them all.
    pub async fn leaders(&self, earner: Earner, by_total: bool, team: Option<TeamId>) -> Result<Vec<Leader>> {
        // Recent credit decays alike for all, so its logarithm as of 1970 gives the order.
        let sql = "SELECT best::earnings AS earnings, coalesce(team.name, owner.name) AS name, coalesce(host.detail, owner.team) AS detail
            FROM (
                SELECT * FROM (
                    SELECT * FROM earnings WHERE earner = $1 AND $3::integer IS NULL
                    UNION ALL
                    SELECT * FROM earnings WHERE earner = 'volunteer' AND id = ANY(ARRAY(SELECT id FROM volunteer WHERE team_id = $3))
                ) AS ranked
                WHERE total > 0 AND (earner <> 'team' OR (SELECT founder_id IS NOT NULL FROM team WHERE id = ranked.id))
                ORDER BY CASE WHEN $2 THEN total ELSE ln(recent + 1e-9) + recent_at * (ln(2::double precision) / 604800) END DESC LIMIT 50
            ) AS best
            LEFT JOIN LATERAL (SELECT name FROM team WHERE earner = 'team' AND id = best.id OFFSET 0) AS team ON true
            LEFT JOIN LATERAL (
                SELECT volunteer_id, concat_ws(', ', nullif(description ->> 'cpu_model', ''), nullif(description ->> 'os', '')) AS detail
                FROM host WHERE earner = 'host' AND id = best.id OFFSET 0
            ) AS host ON true
            LEFT JOIN LATERAL (
                SELECT name, (SELECT name FROM team WHERE id = team_id AND founder_id IS NOT NULL) AS team FROM volunteer
                WHERE is_public AND (shows_hosts OR earner = 'volunteer')
                    AND id = CASE earner WHEN 'volunteer' THEN best.id ELSE volunteer_id END OFFSET 0
            ) AS owner ON true";
        self.all(query_as(sql).bind(earner).bind(by_total).bind(team)).await
    }

    /// With an `id` of 0, any.
    pub async fn public_teams(&self, id: TeamId, name_part: &str) -> Result<Vec<PublicTeam>> {
        let sql = "SELECT *, (SELECT count(*) FROM volunteer WHERE team_id = best.id) AS members FROM (
                SELECT id, name, description, is_open, date_part('epoch', created_at) AS created_at, earnings
                FROM team
                    LEFT JOIN LATERAL (SELECT earnings, total FROM earnings WHERE earner = 'team' AND id = team.id OFFSET 0) AS earned ON true
                WHERE id BETWEEN $1 AND coalesce(nullif($1, 0), 2147483647) AND founder_id IS NOT NULL
                    AND strpos(lower(name), lower($2)) > 0
                ORDER BY total DESC NULLS LAST, id LIMIT 50
            ) AS best";
        self.all(query_as(sql).bind(id).bind(name_part)).await
    }

    /// Of volunteers or of hosts.
    pub async fn population(&self, earner: Earner) -> Result<Population> {
        let sql = "SELECT count(*) AS with_credit,
                count(*) FILTER (WHERE ln(recent + 1e-9) > ((SELECT date_part('epoch', now())) - recent_at)
                    * (ln(2::double precision) / 604800)) AS with_recent_credit,
                CASE $1 WHEN 'host'::earner THEN (SELECT count(*) FROM host WHERE created_at > now() - interval '1 day')
                    ELSE (SELECT count(*) FROM volunteer WHERE created_at > now() - interval '1 day') END AS new
            FROM earnings WHERE earner = $1 AND total > 0";
        self.one(query_as(sql).bind(earner)).await
    }

    /// For each app its copies that wait and that are out, and its earnings. Long backlogs are estimated.
    pub async fn app_loads(&self) -> Result<Vec<(AppId, String, i64, i64, Option<Earnings>)>> {
        let sql = "SELECT id, name, CASE WHEN counted < 20000 THEN wanted ELSE greatest(owed - out, wanted) END::bigint, out::bigint,
                (SELECT earnings FROM earnings WHERE earner = 'app' AND id = app.id)
            FROM app, LATERAL (
                SELECT coalesce(array_agg(id), '{}') AS ids,
                    sum((total - done - failed) * (settings #>> '{replication,copies}')::integer) AS owed
                FROM batch WHERE state = 'running' AND app_id = app.id
            ) AS batches, LATERAL (
                SELECT coalesce(sum(tasks), 0) AS out FROM queue_usage WHERE (SELECT app_id FROM batch WHERE id = batch_id) = app.id
            ) AS held, LATERAL (
                SELECT count(*) AS counted, coalesce(sum(wanted), 0) AS wanted FROM (
                    SELECT wanted FROM lane,
                        LATERAL (SELECT wanted FROM workunit WHERE lane_id = lane.id AND wanted > 0 OFFSET 0) AS waiting
                    WHERE batch_id = ANY(ids) LIMIT 20000
                ) AS head
            ) AS waiting
            WHERE id > 0 ORDER BY id";
        self.all(query_as(sql)).await
    }
}

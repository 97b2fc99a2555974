//! Volunteers' accounts, and their hosts as operators see them.

use muster_model::{Earnings, HostId, TeamId, VolunteerId};
use muster_proto::HostInfo;
use sqlx::query_as;

use crate::{Page, Result, Store, changes::Change};

const HOSTS_PER_RESET: usize = 2000;

#[derive(sqlx::FromRow)]
pub struct Volunteer {
    pub id: VolunteerId,
    pub name: String,
    pub email: Option<String>,
    pub beta: bool,
    pub pool: String,
    pub banned: bool,
    pub team_id: Option<TeamId>,
    pub earnings: Option<Earnings>,
}

#[derive(sqlx::FromRow)]
pub struct Host {
    pub id: HostId,
    pub volunteer_id: VolunteerId,
    #[sqlx(json)]
    pub description: HostInfo,
    /// Unix time.
    pub contacted_at: f64,
    pub pool: String,
    pub banned: bool,
    pub venue: String,
    pub earnings: Option<Earnings>,
}

/// A host that may be sent work, and has made contact within a day.
#[derive(sqlx::FromRow)]
pub struct ActiveHost {
    pub id: HostId,
    pub volunteer_id: VolunteerId,
    #[sqlx(json)]
    pub description: HostInfo,
    pub team_id: Option<TeamId>,
    pub preferences: Option<sqlx::types::Json<muster_proto::Preferences>>,
    pub beta: bool,
    pub pool: String,
}

/// What an operator sets on an account or a host. Whatever is unset stays as it is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Marks<'a> {
    /// Only of an account.
    pub beta: Option<bool>,
    pub banned: Option<bool>,
    pub pool: Option<&'a str>,
    /// Only of an account. 0 is none.
    pub team: Option<TeamId>,
    /// Only of a host.
    pub venue: Option<&'a str>,
}

macro_rules! volunteer_columns {
    () => {
        " id, name, email, beta, banned, pool,
        team_id, (SELECT earnings FROM earnings WHERE earner = 'volunteer' AND id = volunteer.id) "
    };
}

macro_rules! host_columns {
    () => {
        " id, volunteer_id, description, banned, pool, date_part('epoch', contacted_at) AS contacted_at,
        venue, (SELECT earnings FROM earnings WHERE earner = 'host' AND id = host.id) "
    };
}

impl Store {
    /// Adds an account with no password, unless the address is taken.
    pub async fn create_volunteer(
        &self,
        change: Change<'_>,
        email: Option<&str>,
        name: &str,
        key: &str,
    ) -> Result<Option<Volunteer>> {
        let sql = concat!(
            "INSERT INTO volunteer (email, name, account_key) VALUES ($1, $2, $3) ON CONFLICT (email) DO NOTHING RETURNING",
            volunteer_columns!()
        );
        self.recorded(change, query_as(sql).bind(email).bind(name).bind(key)).await
    }

    pub async fn volunteers(&self, page: Page) -> Result<Vec<Volunteer>> {
        let sql = concat!(
            "SELECT",
            volunteer_columns!(),
            "FROM volunteer WHERE id > $1 AND deleted_at IS NULL ORDER BY id LIMIT $2"
        );
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    pub async fn update_volunteer(
        &self,
        change: Change<'_>,
        id: VolunteerId,
        marks: Marks<'_>,
    ) -> Result<Option<Volunteer>> {
        let sql = concat!(
            "UPDATE volunteer SET beta = coalesce($2, beta), banned = coalesce($3, banned), pool = coalesce($4, pool),
                 team_id = nullif(coalesce($5, team_id), 0)
            WHERE id = $1 AND deleted_at IS NULL RETURNING",
            volunteer_columns!()
        );
        let statement = query_as(sql).bind(id).bind(marks.beta).bind(marks.banned).bind(marks.pool).bind(marks.team);
        self.recorded(change, statement).await
    }

    pub async fn hosts(&self, page: Page) -> Result<Vec<Host>> {
        let sql = concat!("SELECT", host_columns!(), "FROM host WHERE id > $1 ORDER BY id LIMIT $2");
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    pub async fn update_host(&self, change: Change<'_>, id: HostId, marks: Marks<'_>) -> Result<Option<Host>> {
        let sql = concat!(
            "UPDATE host SET banned = coalesce($2, banned), pool = coalesce($3, pool), venue = coalesce($4, venue) WHERE id = $1 RETURNING",
            host_columns!()
        );
        self.recorded(change, query_as(sql).bind(id).bind(marks.banned).bind(marks.pool).bind(marks.venue)).await
    }

    /// Restores the lowered quotas of one host or of all, and forgets what those have been sent today. Says how many hosts had one.
    pub async fn reset_quotas(&self, change: Change<'_>, host: Option<HostId>, full: u32) -> Result<u64> {
        const IDS: &str = "SELECT coalesce($1, 0)::bigint, coalesce($1, max(id), 0)::bigint FROM host";
        let sql = "WITH turn AS (UPDATE credit_turn SET turn = turn + 1 RETURNING turn), reset AS (
                UPDATE standing SET quota = 0
                WHERE host_id BETWEEN $1 AND $2 AND quota BETWEEN 1 AND $3 - 1 AND EXISTS (SELECT FROM turn) RETURNING host_id
            ), forgotten AS (UPDATE host SET memo = '' WHERE id = ANY(ARRAY(SELECT host_id FROM reset)) RETURNING id)
            SELECT count(*) FROM forgotten";
        let (first, last): (i64, i64) = self.one(query_as(IDS).bind(host)).await?;
        let (mut change, mut restored) = (Some(change), 0);
        // A few at a time, since credit and their contacts wait.
        for from in (first..=last).step_by(HOSTS_PER_RESET) {
            let statement =
                query_as(sql).bind(from).bind(last.min(from + HOSTS_PER_RESET as i64 - 1)).bind(full as i32);
            restored += self.recorded::<(i64,)>(change.take(), statement).await?.map_or(0, |(hosts,)| hosts as u64);
        }
        Ok(restored)
    }

    /// Newest first, since those are the likeliest to be there still.
    pub async fn active_hosts(&self, page: Page) -> Result<Vec<ActiveHost>> {
        let sql = "SELECT id, volunteer_id, description, beta, team_id, coalesce(preferences -> venue, preferences -> '') AS preferences,
                coalesce(nullif(host.pool, ''), volunteer.pool) AS pool
            FROM host,
                LATERAL (SELECT beta, banned, pool, team_id, preferences FROM volunteer WHERE id = volunteer_id OFFSET 0) AS volunteer
            WHERE id < $1 AND contacted_at > now() - interval '1 day' AND NOT host.banned AND NOT volunteer.banned
            ORDER BY id DESC LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit)).await
    }
}

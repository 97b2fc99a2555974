//! Volunteers' accounts, and their hosts as operators see them.

use muster_model::{Credit, HostDescription, HostId, VolunteerId};
use sqlx::query_as;

use crate::{Page, Result, Store, changes::Change};

#[derive(sqlx::FromRow)]
pub struct Credentials {
    /// In PHC format.
    pub password: String,
    pub account_key: String,
}

#[derive(sqlx::FromRow)]
pub struct Volunteer {
    pub id: VolunteerId,
    pub name: String,
    pub email: Option<String>,
    pub beta: bool,
    pub pool: String,
    pub banned: bool,
    pub credit: Credit,
}

#[derive(sqlx::FromRow)]
pub struct Host {
    pub id: HostId,
    pub volunteer_id: VolunteerId,
    #[sqlx(json)]
    pub description: HostDescription,
    /// Unix time.
    pub contacted_at: f64,
    pub pool: String,
    pub banned: bool,
    pub credit: Credit,
}

/// A host that may be sent work, and has made contact within a day.
#[derive(sqlx::FromRow)]
pub struct ActiveHost {
    pub id: HostId,
    pub volunteer_id: VolunteerId,
    #[sqlx(json)]
    pub description: HostDescription,
    pub beta: bool,
    pub pool: String,
}

/// What an operator sets on an account or a host. Whatever is unset stays as it is.
#[derive(Debug, Clone, Copy)]
pub struct Marks<'a> {
    /// Only of an account.
    pub beta: Option<bool>,
    pub banned: Option<bool>,
    pub pool: Option<&'a str>,
}

macro_rules! volunteer_columns {
    () => {
        " id, name, email, beta, banned, pool,
        coalesce((SELECT total FROM volunteer_credit WHERE volunteer_id = id), 0) AS credit "
    };
}

macro_rules! host_columns {
    () => {
        " id, volunteer_id, description, banned, pool, date_part('epoch', contacted_at) AS contacted_at,
        coalesce((SELECT total FROM host_credit WHERE host_id = id), 0) AS credit "
    };
}

impl Store {
    /// Says whether the address was free.
    pub async fn add_volunteer(&self, email: &str, name: &str, credentials: &Credentials) -> Result<bool> {
        let sql = "INSERT INTO volunteer (email, name, password, account_key) VALUES ($1, $2, $3, $4)
            ON CONFLICT (email) DO NOTHING RETURNING id";
        let statement = query_as(sql).bind(email).bind(name).bind(&credentials.password).bind(&credentials.account_key);
        Ok(self.optional::<(i32,)>(statement).await?.is_some())
    }

    pub async fn credentials(&self, email: &str) -> Result<Option<Credentials>> {
        self.optional(
            query_as("SELECT password, account_key FROM volunteer WHERE email = $1 AND password IS NOT NULL")
                .bind(email),
        )
        .await
    }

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
        let sql = concat!("SELECT", volunteer_columns!(), "FROM volunteer WHERE id > $1 ORDER BY id LIMIT $2");
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    pub async fn update_volunteer(
        &self,
        change: Change<'_>,
        id: VolunteerId,
        marks: Marks<'_>,
    ) -> Result<Option<Volunteer>> {
        let sql = concat!(
            "UPDATE volunteer SET beta = coalesce($2, beta), banned = coalesce($3, banned), pool = coalesce($4, pool)
            WHERE id = $1 RETURNING",
            volunteer_columns!()
        );
        self.recorded(change, query_as(sql).bind(id).bind(marks.beta).bind(marks.banned).bind(marks.pool)).await
    }

    pub async fn hosts(&self, page: Page) -> Result<Vec<Host>> {
        let sql = concat!("SELECT", host_columns!(), "FROM host WHERE id > $1 ORDER BY id LIMIT $2");
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    pub async fn update_host(&self, change: Change<'_>, id: HostId, marks: Marks<'_>) -> Result<Option<Host>> {
        let sql = concat!(
            "UPDATE host SET banned = coalesce($2, banned), pool = coalesce($3, pool) WHERE id = $1 RETURNING",
            host_columns!()
        );
        self.recorded(change, query_as(sql).bind(id).bind(marks.banned).bind(marks.pool)).await
    }

    /// Newest first, since those are the likeliest to be there still.
    pub async fn active_hosts(&self, page: Page) -> Result<Vec<ActiveHost>> {
        let sql = "SELECT id, volunteer_id, description, beta, coalesce(nullif(host.pool, ''), volunteer.pool) AS pool
            FROM host, LATERAL (SELECT beta, banned, pool FROM volunteer WHERE id = volunteer_id OFFSET 0) AS volunteer
            WHERE id < $1 AND contacted_at > now() - interval '1 day' AND NOT host.banned AND NOT volunteer.banned
            ORDER BY id DESC LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit)).await
    }
}

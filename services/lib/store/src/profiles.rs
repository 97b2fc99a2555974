//! Accounts, as their owners see and change them.

use std::collections::HashMap;

use muster_model::{Credit, Earnings, HostId, ResultId, ResultState, Sha256, TeamId, Verdict, VolunteerId};
use muster_proto::{EditProfileRequest, HostInfo, Preferences};
use sqlx::{query_as, types::Json};

use crate::{Result, Store, changes::Change, passes::Purpose};

pub enum Who<'a> {
    Id(VolunteerId),
    Pass(Purpose, Sha256),
    Key(&'a str),
    Email(&'a str),
}

#[derive(sqlx::FromRow)]
pub struct Profile {
    pub id: VolunteerId,
    pub name: String,
    pub email: Option<String>,
    /// Its hash.
    pub password: Option<String>,
    pub account_key: String,
    pub weak_key: String,
    pub cpid: String,
    pub country: String,
    pub url: String,
    pub is_public: bool,
    pub shows_hosts: bool,
    pub has_accepted_terms: bool,
    /// Unix time.
    pub created_at: f64,
    pub team_id: Option<TeamId>,
    pub team_name: Option<String>,
    pub earnings: Option<Earnings>,
    #[sqlx(json)]
    pub preferences: HashMap<String, Preferences>,
}

pub struct NewAccount<'a> {
    pub email: &'a str,
    pub name: &'a str,
    /// Its hash.
    pub password: &'a str,
    pub account_key: &'a str,
    pub accepts_terms: bool,
    pub is_public: bool,
    /// If one is needed. It is used up.
    pub invitation: Option<Sha256>,
}

/// Whatever is unset stays as it is.
#[derive(Default)]
pub struct Secrets<'a> {
    pub email: Option<&'a str>,
    /// Its hash.
    pub password: Option<&'a str>,
    /// The weak key changes with it.
    pub account_key: Option<&'a str>,
}

#[derive(sqlx::FromRow)]
pub struct OwnHost {
    pub id: HostId,
    #[sqlx(json)]
    pub description: HostInfo,
    pub venue: String,
    /// Unix time.
    pub contacted_at: f64,
    pub earnings: Option<Earnings>,
}

#[derive(sqlx::FromRow)]
pub struct OwnTask {
    pub id: ResultId,
    pub host_id: HostId,
    pub app: String,
    /// Unix time.
    pub sent_at: f64,
    pub state: ResultState,
    pub verdict: Verdict,
    pub exit_status: Option<i32>,
    pub elapsed_seconds: Option<f32>,
    pub credit: Credit,
}

impl Store {
    /// `None` if the address is taken, or the invitation is not good.
    pub async fn add_volunteer(&self, new: NewAccount<'_>) -> Result<Option<VolunteerId>> {
        let sql = "WITH invited AS (
                SELECT sha256 FROM pass WHERE sha256 = $7 AND purpose = 'invitation' AND expires_at > now() FOR UPDATE
            ), added AS (
                INSERT INTO volunteer (email, name, password, account_key, terms_accepted_at, is_public)
                SELECT $1, $2, $3, $4, CASE WHEN $5 THEN now() END, $6 WHERE $7 IS NULL OR EXISTS (SELECT FROM invited)
                ON CONFLICT (email) DO NOTHING RETURNING id
            ), used AS (
                DELETE FROM pass WHERE sha256 = $7 AND EXISTS (SELECT FROM added)
            )
            SELECT id FROM added";
        let NewAccount { email, name, password, account_key, accepts_terms, is_public, invitation } = new;
        let statement = query_as(sql)
            .bind(email)
            .bind(name)
            .bind(password)
            .bind(account_key)
            .bind(accepts_terms)
            .bind(is_public)
            .bind(invitation);
        Ok(self.column(statement).await?.pop())
    }

    pub async fn profile(&self, who: Who<'_>) -> Result<Option<Profile>> {
        let sql = "SELECT id, name, email, password, account_key, weak_key, cpid, country, url, is_public, shows_hosts, team_id,
                terms_accepted_at IS NOT NULL AS has_accepted_terms, date_part('epoch', created_at) AS created_at,
                coalesce(preferences, '{}') AS preferences, (SELECT name FROM team WHERE id = team_id) AS team_name,
                (SELECT earnings FROM earnings WHERE earner = 'volunteer' AND id = volunteer.id)
            FROM volunteer WHERE deleted_at IS NULL AND id = coalesce(
                $1, (SELECT volunteer_id FROM pass WHERE purpose = $2 AND sha256 = $3 AND expires_at > now()),
                (SELECT id FROM volunteer WHERE account_key = $4), (SELECT id FROM volunteer WHERE email = $5)
            )";
        let (mut id, mut pass, mut key, mut email) = (None, None, None, None);
        match who {
            Who::Id(given) => id = Some(given),
            Who::Pass(purpose, sha256) => pass = Some((purpose, sha256)),
            Who::Key(given) => key = Some(given),
            Who::Email(given) => email = Some(given),
        }
        let (purpose, sha256) = pass.unzip();
        self.optional(query_as(sql).bind(id).bind(purpose).bind(sha256).bind(key).bind(email)).await
    }

    /// All but the new team, which must have been founded and put in `team_id`.
    pub async fn edit_profile(&self, id: VolunteerId, edit: &EditProfileRequest) -> Result<()> {
        let sql = "WITH placed AS (
                UPDATE host SET venue = $9::jsonb ->> id::text WHERE volunteer_id = $1 AND $9 ? id::text
            )
            UPDATE volunteer SET imported = false, name = coalesce($2, name), country = coalesce($3, country), url = coalesce($4, url),
                is_public = coalesce($5, is_public), terms_accepted_at = coalesce(terms_accepted_at, CASE WHEN $6 THEN now() END),
                shows_hosts = coalesce($10, shows_hosts), team_id = nullif(coalesce($7, team_id), 0),
                preferences = CASE WHEN $8::jsonb = '{}' THEN preferences ELSE coalesce(preferences, '{}') || $8 END
            WHERE id = $1 AND deleted_at IS NULL";
        let statement = query_as(sql)
            .bind(id)
            .bind(&edit.name)
            .bind(&edit.country)
            .bind(&edit.url)
            .bind(edit.is_public)
            .bind(edit.accepts_terms);
        self.execute(
            statement
                .bind(edit.team_id)
                .bind(Json(&edit.preferences))
                .bind(Json(&edit.host_venues))
                .bind(edit.shows_hosts),
        )
        .await
    }

    /// Whether the account has all these hosts.
    pub async fn owns_hosts(&self, id: VolunteerId, hosts: &[i32]) -> Result<bool> {
        let sql =
            "SELECT count(*) = cardinality($2::integer[]) FROM host WHERE id = ANY($2) AND (volunteer_id = $1) IS TRUE";
        Ok(self.one::<(bool,)>(query_as(sql).bind(id).bind(hosts)).await?.0)
    }

    /// `None` if the name is taken, or the account has founded a team before.
    pub async fn found_team(&self, founder: VolunteerId, name: &str, description: &str) -> Result<Option<TeamId>> {
        let sql = "INSERT INTO team (founder_id, name, description, is_open)
            SELECT $1, $2, $3, true WHERE NOT EXISTS (SELECT FROM team WHERE founder_id = $1) ON CONFLICT DO NOTHING RETURNING id";
        Ok(self.column(query_as(sql).bind(founder).bind(name).bind(description)).await?.pop())
    }

    /// Also ends every pass but `kept`. Says whether the address was free.
    pub async fn change_secrets(&self, id: VolunteerId, new: Secrets<'_>, kept: Option<Sha256>) -> Result<bool> {
        let sql = "WITH changed AS (
                UPDATE volunteer SET imported = false, email = coalesce($2, email), password = coalesce($3, password),
                    account_key = coalesce($4, account_key), weak_secret = CASE WHEN $4 IS NULL THEN weak_secret ELSE random_hex() END
                WHERE id = $1 AND deleted_at IS NULL AND NOT EXISTS (SELECT FROM volunteer WHERE email = $2 AND id <> $1) RETURNING id
            ), ended AS (
                DELETE FROM pass WHERE volunteer_id = (SELECT id FROM changed) AND sha256 IS DISTINCT FROM $5
            )
            SELECT true FROM changed";
        let statement = query_as(sql).bind(id).bind(new.email).bind(new.password).bind(new.account_key).bind(kept);
        Ok(self.optional::<(bool,)>(statement).await?.is_some())
    }

    /// Stores a better hash of the same password, unless that has changed meanwhile.
    pub async fn rehash(&self, id: VolunteerId, old: &str, new: &str) -> Result<()> {
        let statement =
            query_as("UPDATE volunteer SET password = $3 WHERE id = $1 AND password = $2").bind(id).bind(old).bind(new);
        self.execute(statement).await
    }

    /// Says whether there was such an account.
    pub async fn delete_volunteer(&self, change: Option<Change<'_>>, id: VolunteerId) -> Result<bool> {
        Ok(self
            .recorded::<(bool,)>(change, query_as(include_str!("sql/delete_volunteer.sql")).bind(id))
            .await?
            .is_some())
    }

    pub async fn own_hosts(&self, id: VolunteerId, limit: i64) -> Result<Vec<OwnHost>> {
        let sql = "SELECT id, description, venue, date_part('epoch', contacted_at) AS contacted_at,
                (SELECT earnings FROM earnings WHERE earner = 'host' AND id = host.id)
            FROM (SELECT * FROM host WHERE volunteer_id = $1 ORDER BY contacted_at DESC LIMIT $2) AS host";
        self.all(query_as(sql).bind(id).bind(limit)).await
    }

    /// Up to `limit` that are running on these hosts of the account's, and as many that it reported last.
    pub async fn own_tasks(&self, id: VolunteerId, hosts: &[HostId], limit: i64) -> Result<Vec<OwnTask>> {
        let sql = "SELECT id, host_id, date_part('epoch', sent_at) AS sent_at, state, verdict, exit_status, elapsed_seconds,
                (SELECT name FROM app WHERE id = (SELECT app_id FROM batch WHERE id = batch_id)) AS app,
                (SELECT coalesce(sum(amount), 0)::bigint FROM ledger WHERE result_id = task.id) AS credit
            FROM (
                (SELECT * FROM result WHERE host_id = ANY($2) AND state = 'in_progress' LIMIT $3)
                UNION ALL
                (SELECT * FROM result WHERE volunteer_id = $1 AND reported_at IS NOT NULL ORDER BY reported_at DESC LIMIT $3)
            ) AS task";
        self.all(query_as(sql).bind(id).bind(hosts).bind(limit)).await
    }

    /// The account and its hosts, as the fields of a JSON object.
    pub async fn export_account(&self, id: VolunteerId) -> Result<String> {
        let sql = r#"SELECT format('"account": %s, "hosts": %s', (
                SELECT to_jsonb(volunteer) - '{password,account_key,weak_secret,weak_key,imported}'::text[] || jsonb_build_object(
                    'team', (SELECT name FROM team WHERE id = team_id),
                    'credit', (SELECT total / 1e6 FROM earnings WHERE earner = 'volunteer' AND id = $1)
                ) FROM volunteer WHERE id = $1
            ), (
                SELECT coalesce(jsonb_agg(to_jsonb(host) - '{memo,turn,fingerprint}'::text[]), '[]') FROM host WHERE volunteer_id = $1
            ))"#;
        Ok(self.one::<(String,)>(query_as(sql).bind(id)).await?.0)
    }

    /// The next reported tasks as JSON objects, each with its place: the microsecond of its report, and its id.
    pub async fn export_tasks(
        &self,
        id: VolunteerId,
        after: (i64, i64),
        limit: i64,
    ) -> Result<Vec<(i64, i64, String)>> {
        let sql = "SELECT (extract(epoch FROM reported_at) * 1e6)::bigint, id, jsonb_build_object(
                'id', id, 'host_id', host_id, 'sent_at', sent_at, 'reported_at', reported_at, 'state', state, 'verdict', verdict,
                'exit_status', exit_status, 'cpu_seconds', cpu_seconds, 'elapsed_seconds', elapsed_seconds,
                'credit', (SELECT sum(amount) / 1e6 FROM ledger WHERE result_id = result.id)
            )::text
            FROM result WHERE volunteer_id = $1 AND (reported_at, id) > ('epoch'::timestamptz + ($2 || ' microseconds')::interval, $3)
                AND reported_at IS NOT NULL
            ORDER BY reported_at, id LIMIT $4";
        self.all(query_as(sql).bind(id).bind(after.0.to_string()).bind(after.1).bind(limit)).await
    }
}

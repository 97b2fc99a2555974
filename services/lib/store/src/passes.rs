//! The secrets that browsers show, by their SHA-256: volunteers' passes, and sessions of the console.

use std::time::Duration;

use muster_model::{Sha256, VolunteerId};
use sqlx::query_as;

use crate::{Result, Store, changes::Change};

#[derive(Debug, Clone, Copy, sqlx::Type)]
#[sqlx(type_name = "purpose", rename_all = "snake_case")]
pub enum Purpose {
    Session,
    Reset,
    Invitation,
}

pub struct Pass {
    pub sha256: Sha256,
    pub purpose: Purpose,
    /// Unset for an invitation.
    pub volunteer: Option<VolunteerId>,
    pub lifetime: Duration,
}

impl Store {
    pub async fn add_pass(
        &self,
        change: Option<Change<'_>>,
        Pass { sha256, purpose, volunteer, lifetime }: Pass,
    ) -> Result<()> {
        let sql = "WITH expired AS (
                DELETE FROM pass WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM pass WHERE expires_at < now() FOR UPDATE SKIP LOCKED))
            )
            INSERT INTO pass VALUES ($1, $2, $3, now() + $4 * interval '1 second') RETURNING true";
        let statement = query_as(sql).bind(sha256).bind(purpose).bind(volunteer).bind(lifetime.as_secs_f64());
        self.recorded::<(bool,)>(change, statement).await.map(drop)
    }

    pub async fn end_pass(&self, sha256: &Sha256) -> Result<()> {
        self.execute(query_as("DELETE FROM pass WHERE sha256 = $1").bind(sha256)).await
    }

    pub async fn add_session(&self, sha256: &Sha256, token: &Sha256, is_link: bool, lifetime: Duration) -> Result<()> {
        let sql = "WITH expired AS (
                DELETE FROM console_session WHERE sha256 = ANY(ARRAY(
                    SELECT sha256 FROM console_session WHERE expires_at < now() FOR UPDATE SKIP LOCKED
                ))
            )
            INSERT INTO console_session VALUES ($1, $2, $3, now() + $4 * interval '1 second')";
        self.execute(query_as(sql).bind(sha256).bind(token).bind(is_link).bind(lifetime.as_secs_f64())).await
    }

    /// The token that a session stands for.
    pub async fn session(&self, sha256: &Sha256) -> Result<Option<Sha256>> {
        let sql = "SELECT token_sha256 FROM console_session WHERE sha256 = $1 AND NOT is_link AND expires_at > now()";
        Ok(self.column(query_as(sql).bind(sha256)).await?.pop())
    }

    /// Ends a session or uses up a link, and gives the token that it stood for.
    pub async fn end_session(&self, sha256: &Sha256) -> Result<Option<Sha256>> {
        let sql = "DELETE FROM console_session WHERE sha256 = $1 AND expires_at > now() RETURNING token_sha256";
        Ok(self.column(query_as(sql).bind(sha256)).await?.pop())
    }
}

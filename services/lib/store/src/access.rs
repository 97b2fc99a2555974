//! Submitters and their tokens. Of a token only its SHA-256 is kept.

use muster_model::{Principal, Scope, Sha256, SubmitterId, TokenId};
use sqlx::query_as;

use crate::{Page, Result, Store, changes::Change};

#[derive(sqlx::FromRow)]
pub struct Submitter {
    pub id: SubmitterId,
    pub name: String,
    pub groups: Vec<String>,
    pub disabled: bool,
}

#[derive(sqlx::FromRow)]
pub struct Token {
    pub id: TokenId,
    pub submitter: String,
    pub scopes: Vec<Scope>,
    /// Unix time.
    pub expires_at: f64,
    pub revoked: bool,
}

pub struct NewToken<'a> {
    pub submitter: &'a str,
    pub sha256: Sha256,
    pub scopes: &'a [Scope],
    pub lifetime_seconds: i64,
}

macro_rules! token_columns {
    () => {
        " id, scopes, revoked, date_part('epoch', expires_at) AS expires_at,
        (SELECT name FROM submitter WHERE id = submitter_id) AS submitter "
    };
}

impl Store {
    /// Whom a token stands for, if it is still good.
    pub async fn principal(&self, token: &Sha256) -> Result<Option<Principal>> {
        let sql = "SELECT submitter_id AS submitter, id AS token, scopes, name, groups
            FROM token, LATERAL (SELECT name, groups, disabled FROM submitter WHERE id = submitter_id OFFSET 0) AS submitter
            WHERE sha256 = $1 AND NOT revoked AND expires_at > now() AND NOT disabled";
        self.optional(query_as(sql).bind(token)).await
    }

    /// Creates a submitter if need be, and changes the settings that are given.
    pub async fn put_submitter(
        &self,
        change: Change<'_>,
        name: &str,
        groups: Option<&[String]>,
        disabled: Option<bool>,
    ) -> Result<Submitter> {
        let sql = "INSERT INTO submitter (name, groups, disabled) VALUES ($1, coalesce($2, '{}'), coalesce($3, false))
            ON CONFLICT (name) DO UPDATE SET groups = coalesce($2, submitter.groups), disabled = coalesce($3, submitter.disabled)
            RETURNING *";
        Ok(self
            .recorded(change, query_as(sql).bind(name).bind(groups).bind(disabled))
            .await?
            .ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn submitters(&self, page: Page) -> Result<Vec<Submitter>> {
        let sql = "SELECT * FROM submitter WHERE id > $1 ORDER BY id LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    /// `None` if there is no such submitter.
    pub async fn add_token(&self, change: Change<'_>, token: NewToken<'_>) -> Result<Option<Token>> {
        let sql = concat!(
            "INSERT INTO token (submitter_id, sha256, scopes, expires_at)
            SELECT id, $2, $3, now() + $4 * interval '1 second' FROM submitter WHERE name = $1 RETURNING",
            token_columns!()
        );
        let NewToken { submitter, sha256, scopes, lifetime_seconds } = token;
        self.recorded(change, query_as(sql).bind(submitter).bind(sha256).bind(scopes).bind(lifetime_seconds)).await
    }

    pub async fn tokens(&self, only_of: Option<SubmitterId>, page: Page) -> Result<Vec<Token>> {
        let sql = concat!(
            "SELECT",
            token_columns!(),
            "FROM token WHERE id > $1 AND (submitter_id <> $3) IS NOT TRUE ORDER BY id LIMIT $2"
        );
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit).bind(only_of)).await
    }

    /// `None` if there is no such token that the caller controls.
    pub async fn revoke_token(&self, change: Change<'_>, id: TokenId) -> Result<Option<Token>> {
        let sql = concat!(
            "UPDATE token SET revoked = true WHERE id = $1 AND (submitter_id <> $2) IS NOT TRUE RETURNING",
            token_columns!()
        );
        let statement = query_as(sql).bind(id).bind(change.by.confined_to());
        self.recorded(change, statement).await
    }
}

//! Who is calling the API, and what they may do.

use crate::{SubmitterId, TokenId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "scope", rename_all = "snake_case")]
pub enum Scope {
    Read,
    Submit,
    Apps,
    Admin,
    Remote,
}

#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Principal {
    pub submitter: SubmitterId,
    pub name: String,
    pub groups: Vec<String>,
    pub token: TokenId,
    pub scopes: Vec<Scope>,
}

impl Principal {
    /// Whoever holds the token that the api is started with.
    pub fn operator() -> Self {
        Self {
            submitter: SubmitterId(1),
            name: "operator".into(),
            groups: Vec::new(),
            token: TokenId(0),
            scopes: vec![Scope::Admin],
        }
    }

    pub fn has(&self, scope: Scope) -> bool {
        scope == Scope::Read
            || self.scopes.contains(&scope)
            || self.scopes.contains(&Scope::Admin)
            || scope == Scope::Submit && self.scopes.contains(&Scope::Remote)
    }

    /// The one submitter whose things this caller may see, or `None` for all.
    pub fn confined_to(&self) -> Option<SubmitterId> {
        (!self.has(Scope::Admin)).then_some(self.submitter)
    }

    pub fn controls(&self, owner: SubmitterId) -> bool {
        self.confined_to().is_none_or(|own| own == owner)
    }
}

//! Who may call the public services.

use muster_model::{Principal, Scope, Sha256};
use muster_runtime::server::bearer;
use muster_store::changes::Change;
use sha2::Digest;
use tonic::{Code, Request, Status};

use crate::{Api, conventions::refusal};

pub fn token_hash(secret: &str) -> Sha256 {
    sha2::Sha256::digest(secret).into()
}

pub struct Caller {
    pub principal: Principal,
    /// Unset for the operator's own token.
    token: Option<Sha256>,
}

impl Caller {
    /// Fails unless the token has one of `scopes`.
    pub fn needs(&self, scopes: &[Scope]) -> Result<(), Status> {
        if scopes.iter().any(|&scope| self.principal.has(scope)) {
            return Ok(());
        }
        let why = format!("this call needs a token with the {:?} scope", scopes[0]).to_lowercase();
        Err(refusal(Code::PermissionDenied, "MISSING_SCOPE", why))
    }

    pub fn change(&self, action: String) -> Change<'_> {
        Change { by: &self.principal, action }
    }
}

impl Api {
    /// The caller and the message of a call whose token has one of `scopes`.
    pub(crate) async fn authorize<T>(&self, request: Request<T>, scopes: &[Scope]) -> Result<(Caller, T), Status> {
        let (metadata, _, message) = request.into_parts();
        let missing =
            || refusal(Code::Unauthenticated, "NO_TOKEN", "this call needs a token, as `authorization: Bearer TOKEN`");
        let secret = bearer(&metadata).ok_or_else(missing)?;
        let token = (!self.operator_token.matches(secret)).then(|| token_hash(secret));
        let caller = Caller { principal: self.principal(token).await?, token };
        caller.needs(scopes)?;
        Ok((caller, message))
    }

    /// For calls that last: fails once the caller's token is no longer good.
    pub(crate) async fn still_authorized(&self, caller: &Caller) -> Result<(), Status> {
        self.principal(caller.token).await.map(drop)
    }

    async fn principal(&self, token: Option<Sha256>) -> Result<Principal, Status> {
        let Some(token) = token else { return Ok(Principal::operator()) };
        let bad =
            || refusal(Code::Unauthenticated, "BAD_TOKEN", "the token is not valid: it is unknown, expired or revoked");
        self.store.principal(&token).await?.ok_or_else(bad)
    }
}

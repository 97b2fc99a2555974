//! Who may call the public services.

use muster_model::{Principal, Scope, Sha256};
use muster_runtime::server::bearer;
use muster_store::changes::Change;
use sha2::Digest;
use tonic::{Code, Request, Status};

use crate::{Api, conventions::refusal, sessions::SESSION_PREFIX};

pub fn token_hash(secret: &str) -> Sha256 {
    sha2::Sha256::digest(secret).into()
}

pub struct Caller {
    pub principal: Principal,
    /// The hash of the token, also where a session stands in for it.
    pub token: Sha256,
    pub is_session: bool,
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
        let caller = self.caller(secret_of(&request)?).await?;
        caller.needs(scopes)?;
        Ok((caller, request.into_inner()))
    }

    pub(crate) async fn caller(&self, secret: &str) -> Result<Caller, Status> {
        let (mut token, is_session) = (token_hash(secret), secret.starts_with(SESSION_PREFIX));
        if is_session {
            token = self.store.session(&token).await?.ok_or_else(bad_token)?;
        }
        Ok(Caller { principal: self.principal(&token).await?, token, is_session })
    }

    /// For calls that last: fails once the caller's token is no longer good.
    pub(crate) async fn still_authorized(&self, caller: &Caller) -> Result<(), Status> {
        self.principal(&caller.token).await.map(drop)
    }

    pub(crate) async fn principal(&self, token: &Sha256) -> Result<Principal, Status> {
        if *token == token_hash(self.operator_token.expose()) {
            return Ok(Principal::operator());
        }
        self.store.principal(token).await?.ok_or_else(bad_token)
    }
}

pub fn secret_of<T>(request: &Request<T>) -> Result<&str, Status> {
    bearer(request.metadata()).ok_or_else(|| {
        refusal(Code::Unauthenticated, "NO_TOKEN", "this call needs a token, as `authorization: Bearer TOKEN`")
    })
}

pub fn bad_token() -> Status {
    refusal(Code::Unauthenticated, "BAD_TOKEN", "the token is not valid: it is unknown, expired or revoked")
}

pub fn new_secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 24]>()))
}

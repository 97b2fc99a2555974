//! Submitters and their tokens.

use muster_model::{Scope, TokenId};
use muster_proto::{self as proto, access_service_server::AccessService, *};
use muster_store::access::{self, NewToken};
use tonic::{Request, Response};

use crate::{
    Api,
    auth::{new_secret, secret_of, token_hash},
    conventions::{Answer, check_name, invalid, masked, not_found, page, paged, timestamp},
    sessions,
};

const DEFAULT_LIFETIME_SECONDS: i64 = 90 * 86_400;
const MAX_LIFETIME_SECONDS: i64 = 3653 * 86_400;
const MAX_GROUPS: usize = 100;
const SCOPES: [(proto::Scope, Scope); 5] = [
    (proto::Scope::Read, Scope::Read),
    (proto::Scope::Submit, Scope::Submit),
    (proto::Scope::Apps, Scope::Apps),
    (proto::Scope::Admin, Scope::Admin),
    (proto::Scope::Remote, Scope::Remote),
];

#[tonic::async_trait]
impl AccessService for Api {
    async fn get_caller(&self, request: Request<GetCallerRequest>) -> Answer<GetCallerResponse> {
        let principal = self.authorize(request, &[Scope::Read]).await?.0.principal;
        let scopes =
            SCOPES.into_iter().filter(|(_, scope)| principal.has(*scope)).map(|(name, _)| name.into()).collect();
        Ok(Response::new(GetCallerResponse { submitter: principal.name, scopes }))
    }

    async fn create_console_link(
        &self,
        request: Request<CreateConsoleLinkRequest>,
    ) -> Answer<CreateConsoleLinkResponse> {
        let (caller, _) = self.authorize(request, &[Scope::Read]).await?;
        Ok(Response::new(CreateConsoleLinkResponse { path: sessions::link(&self.store, caller.own_token()?).await? }))
    }

    async fn open_session(&self, request: Request<OpenSessionRequest>) -> Answer<OpenSessionResponse> {
        Ok(Response::new(OpenSessionResponse { secret: self.new_session(secret_of(&request)?).await? }))
    }

    async fn close_session(&self, request: Request<CloseSessionRequest>) -> Answer<CloseSessionResponse> {
        let session = token_hash(secret_of(&request)?);
        self.authorize(request, &[Scope::Read]).await?;
        self.store.end_session(&session).await?;
        Ok(Response::new(CloseSessionResponse {}))
    }

    async fn put_submitter(&self, request: Request<PutSubmitterRequest>) -> Answer<PutSubmitterResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let Submitter { name, groups, disabled } = request.submitter.unwrap_or_default();
        check_name("name", &name)?;
        if groups.len() > MAX_GROUPS {
            return Err(invalid("groups", format!("a submitter may be in {MAX_GROUPS} groups")));
        }
        groups.iter().try_for_each(|group| check_name("group", group))?;
        let [set_groups, set_disabled] = masked(request.update_mask.as_ref(), ["groups", "disabled"])?;
        let (groups, disabled) = (set_groups.then_some(&groups[..]), set_disabled.then_some(disabled));
        let mut action = format!("put submitter {name}");
        action.extend(groups.map(|groups| format!(", groups {groups:?}")));
        action.extend(disabled.map(|disabled| format!(", disabled {disabled}")));
        let stored = self.store.put_submitter(caller.change(action), &name, groups, disabled).await?;
        Ok(Response::new(PutSubmitterResponse { submitter: Some(submitter(stored)) }))
    }

    async fn list_submitters(&self, request: Request<ListSubmittersRequest>) -> Answer<ListSubmittersResponse> {
        let (_, request) = self.authorize(request, &[Scope::Admin]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let (submitters, next_page_token) = paged(page, self.store.submitters(page).await?, |row| row.id.0, submitter);
        Ok(Response::new(ListSubmittersResponse { submitters, next_page_token }))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenResponse> {
        let (caller, CreateTokenRequest { submitter, scopes, ttl }) = self.authorize(request, &[Scope::Admin]).await?;
        check_name("submitter", &submitter)?;
        if !scopes.iter().all(|&scope| SCOPES.iter().any(|(known, _)| scope == *known as i32)) {
            return Err(invalid("scopes", "a scope is not one of read, submit, apps, admin and remote"));
        }
        let wanted =
            |scope: proto::Scope| scopes.contains(&scope.into()) || scopes.is_empty() && scope == proto::Scope::Submit;
        let scopes: Vec<Scope> = SCOPES.into_iter().filter_map(|(name, scope)| wanted(name).then_some(scope)).collect();
        if scopes.contains(&Scope::Remote) && scopes.iter().any(|scope| matches!(scope, Scope::Apps | Scope::Admin)) {
            return Err(invalid("scopes", "a remote token travels in URLs, so it cannot also have apps or admin"));
        }
        let lifetime_seconds = ttl.map_or(DEFAULT_LIFETIME_SECONDS, |ttl| ttl.seconds);
        if !(1..=MAX_LIFETIME_SECONDS).contains(&lifetime_seconds) {
            return Err(invalid("ttl", "a token lasts from one second to 10 years"));
        }
        let secret = new_secret("muster_");
        let change = caller.change(format!("create a token for {submitter} with the scopes {scopes:?}"));
        let new = NewToken { submitter: &submitter, sha256: token_hash(&secret), scopes: &scopes, lifetime_seconds };
        let stored = self.store.add_token(change, new).await?.ok_or_else(|| not_found("submitter", &submitter))?;
        Ok(Response::new(CreateTokenResponse { token: Some(token(stored)), secret }))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Read]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let rows = self.store.tokens(caller.principal.confined_to(), page).await?;
        let (tokens, next_page_token) = paged(page, rows, |row| row.id.0, token);
        Ok(Response::new(ListTokensResponse { tokens, next_page_token }))
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Answer<RevokeTokenResponse> {
        let (caller, RevokeTokenRequest { id }) = self.authorize(request, &[Scope::Read]).await?;
        // Otherwise a token that can only read could lock its submitter out.
        if TokenId(id) != caller.principal.token {
            caller.needs(&[Scope::Submit, Scope::Apps])?;
        }
        let revoked = self.store.revoke_token(caller.change(format!("revoke token {id}")), TokenId(id)).await?;
        Ok(Response::new(RevokeTokenResponse { token: Some(token(revoked.ok_or_else(|| not_found("token", id))?)) }))
    }
}

fn submitter(row: access::Submitter) -> Submitter {
    Submitter { name: row.name, groups: row.groups, disabled: row.disabled }
}

fn token(row: access::Token) -> Token {
    let scopes =
        SCOPES.into_iter().filter(|(_, scope)| row.scopes.contains(scope)).map(|(name, _)| name.into()).collect();
    Token {
        id: row.id.0,
        submitter: row.submitter,
        scopes,
        expire_time: timestamp(row.expires_at),
        revoked: row.revoked,
    }
}

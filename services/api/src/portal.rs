//! What the gateway needs from the database: the project's description, accounts, and small files.

use std::collections::BTreeSet;

use muster_dispatch::policy;
use muster_model::{AppId, VersionState};
use muster_proto::{portal_service_server::PortalService, *};
use muster_store::profiles::{NewAccount, Profile, Who};
use tonic::{Request, Response, Status};

use crate::{
    Api, Mailer,
    auth::token_hash,
    conventions::{Answer, check_text, invalid},
    files::sha256s,
    passwords::{self, Passwords},
};

pub struct Portal {
    pub(crate) api: Api,
    pub(crate) passwords: Passwords,
    pub(crate) mailer: Option<Mailer>,
}

impl Portal {
    pub fn new(api: Api, mailer: Option<Mailer>) -> Self {
        Self { api, passwords: Passwords::new(), mailer }
    }

    /// The account with this address, if `sent` is the hash of its password.
    pub(crate) async fn unlock(&self, email: &String, sent: &str) -> Result<Option<Profile>, Status> {
        let account = self.api.store.profile(Who::Email(email)).await?;
        let stored = account.as_ref().and_then(|account| account.password.clone());
        let is_right = self.passwords.verify(email, stored.clone(), sent.into()).await?;
        let Some(account) = account.filter(|_| is_right) else { return Ok(None) };
        if let Some(old) = stored.filter(|stored| passwords::is_outdated(stored)) {
            self.api.store.rehash(account.id, &old, &self.passwords.hash(sent.into()).await?).await?;
        }
        Ok(Some(account))
    }

    async fn session_for(&self, login: &Login, id: muster_model::VolunteerId) -> Result<String, Status> {
        if login.password.is_empty() { Ok(String::new()) } else { self.api.log_in(id).await }
    }
}

pub fn new_account_key() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

pub fn checked_name(name: &str) -> Result<&str, Status> {
    check_text("name", name, 100)?;
    Some(name.trim()).filter(|name| !name.is_empty()).ok_or_else(|| invalid("name", "a name is needed"))
}

#[tonic::async_trait]
impl PortalService for Portal {
    async fn describe_project(&self, _: Request<DescribeProjectRequest>) -> Answer<DescribeProjectResponse> {
        let view = self.api.catalogue.current(&self.api.store).await?;
        let (site, versions) = (&view.rulebook.policy.site, view.apps.iter().flat_map(|app| &app.versions));
        let platforms = versions
            .filter(|version| version.state != VersionState::Deprecated && !version.build.variant)
            .map(|version| version.platform.clone());
        let sign_up = match site.sign_up {
            policy::SignUp::Open => SignUp::Unspecified,
            policy::SignUp::Invitation => SignUp::Invitation,
            policy::SignUp::Closed => SignUp::Closed,
        };
        Ok(Response::new(DescribeProjectResponse {
            name: view.project_name.clone(),
            master_url: view.master_url.clone(),
            platforms: BTreeSet::from_iter(platforms).into_iter().collect(),
            description: site.description.clone(),
            terms: site.terms.clone(),
            sign_up: sign_up.into(),
            sends_mail: self.mailer.is_some(),
            apps: view.apps.iter().filter(|app| app.id != AppId::TRANSFERS).map(|app| app.name.clone()).collect(),
            news: self.api.store.news().await?,
        }))
    }

    async fn create_account(&self, request: Request<CreateAccountRequest>) -> Answer<CreateAccountResponse> {
        let CreateAccountRequest { login, name, invitation, accepts_terms, is_public } = request.into_inner();
        let login = login.unwrap_or_default();
        let view = self.api.catalogue.current(&self.api.store).await?;
        let (email, sent) = passwords::checked(&login)?;
        let name = checked_name(&name)?;
        let sign_up = view.rulebook.policy.site.sign_up;
        if !login.password.is_empty() {
            passwords::check_new(&login.password)?;
        }
        if sign_up != policy::SignUp::Closed {
            let password = &self.passwords.hash(sent.clone()).await?;
            let account_key = new_account_key();
            let invitation = (sign_up == policy::SignUp::Invitation).then(|| token_hash(invitation.trim()));
            let new = NewAccount {
                email: &email,
                name,
                password,
                account_key: &account_key,
                accepts_terms,
                is_public,
                invitation,
            };
            if let Some(id) = self.api.store.add_volunteer(new).await? {
                return Ok(Response::new(CreateAccountResponse {
                    account_key,
                    session: self.session_for(&login, id).await?,
                }));
            }
        }
        let account = self.unlock(&email, &sent).await?.ok_or_else(|| match sign_up {
            policy::SignUp::Open => {
                Status::already_exists("This email address already has an account, with another password.")
            }
            policy::SignUp::Invitation => Status::permission_denied(
                "A new account needs an unused invitation, and an email address that has none.",
            ),
            policy::SignUp::Closed => Status::permission_denied("This project takes no new accounts."),
        })?;
        Ok(Response::new(CreateAccountResponse {
            session: self.session_for(&login, account.id).await?,
            account_key: account.account_key,
        }))
    }

    async fn look_up_account(&self, request: Request<LookUpAccountRequest>) -> Answer<LookUpAccountResponse> {
        let login = request.into_inner().login.unwrap_or_default();
        let (email, sent) = passwords::checked(&login)?;
        let account = self
            .unlock(&email, &sent)
            .await?
            .ok_or_else(|| Status::unauthenticated("The email address or the password is wrong."))?;
        Ok(Response::new(LookUpAccountResponse {
            session: self.session_for(&login, account.id).await?,
            account_key: account.account_key,
        }))
    }

    async fn read_small_files(&self, request: Request<ReadSmallFilesRequest>) -> Answer<ReadSmallFilesResponse> {
        let found = self.api.store.read_small_files(&sha256s(&request.get_ref().sha256s)?).await?;
        let files = found.into_iter().map(|content| SmallFile { content: content.map(Into::into) }).collect();
        Ok(Response::new(ReadSmallFilesResponse { files }))
    }
}

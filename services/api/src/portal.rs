//! What the gateway needs from the database: the project's description, accounts, and small files.

use muster_runtime::RateLimit;
use std::{collections::BTreeSet, sync::Arc};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use muster_model::VersionState;
use muster_proto::{
    CreateAccountRequest, CreateAccountResponse, DescribeProjectRequest, DescribeProjectResponse, Login,
    LookUpAccountRequest, LookUpAccountResponse, ReadSmallFilesRequest, ReadSmallFilesResponse, SmallFile,
    portal_service_server::PortalService,
};
use muster_store::volunteers::Credentials;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::{
    Api,
    conventions::{Answer, check_text, invalid},
    files::sha256s,
};

/// Each takes a core and 19 MiB, and anyone can ask for one.
const PASSWORD_HASHES_AT_ONCE: usize = 1;

const MAX_WAITING_HASHES: usize = 500;
/// To one account, from anywhere.
const LOG_INS_PER_HOUR: std::num::NonZeroU32 = std::num::NonZeroU32::new(30).unwrap();

pub struct Portal {
    api: Api,
    hashing: Arc<Semaphore>,
    waiting: Semaphore,
    /// By email address.
    guesses: RateLimit<String>,
}

impl Portal {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            hashing: Arc::new(Semaphore::new(PASSWORD_HASHES_AT_ONCE)),
            waiting: Semaphore::new(MAX_WAITING_HASHES),
            guesses: RateLimit::per_hour(LOG_INS_PER_HOUR),
        }
    }

    async fn slowly<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        let _place =
            self.waiting.try_acquire().map_err(|_| Status::unavailable("too many passwords are being checked"))?;
        let turn = self.hashing.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn)).await;
        Ok(done.map_err(|_| Status::internal("a password could not be hashed"))?.0)
    }

    fn count_guess(&self, email: &String) -> Result<(), Status> {
        self.guesses.allows(email).then_some(()).ok_or_else(|| {
            Status::resource_exhausted(
                "There have been too many attempts for this email address. Try again in a few minutes.",
            )
        })
    }

    async fn hash(&self, password: String) -> Result<String, Status> {
        let hashed =
            self.slowly(move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string()));
        hashed.await?.map_err(|_| Status::internal("a password could not be hashed"))
    }

    /// The account's key, if the password is its own.
    async fn unlock(&self, account: Credentials, password: String) -> Result<Option<String>, Status> {
        self.slowly(move || {
            let stored = PasswordHash::new(&account.password).ok()?;
            Argon2::default().verify_password(password.as_bytes(), &stored).ok().map(|()| account.account_key)
        })
        .await
    }
}

pub fn new_account_key() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// In lower case.
pub fn checked_email(email: &str) -> Result<String, Status> {
    let email = email.trim().to_lowercase();
    check_text("email address", &email, 254)?;
    match email.split_once('@') {
        Some((user, domain)) if !user.is_empty() && !domain.is_empty() => Ok(email),
        _ => Err(invalid("email", "the email address is not valid")),
    }
}

pub fn checked_name(name: &str) -> Result<&str, Status> {
    check_text("name", name, 100)?;
    Some(name.trim()).filter(|name| !name.is_empty()).ok_or_else(|| invalid("name", "a name is needed"))
}

/// The address and the password hash, both in lower case.
fn checked(login: Option<Login>) -> Result<(String, String), Status> {
    let Login { email, password_hash } = login.unwrap_or_default();
    let email = checked_email(&email)?;
    if password_hash.len() != 32 || !password_hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(invalid("password_hash", "the password hash must be 32 hex digits"));
    }
    Ok((email, password_hash.to_ascii_lowercase()))
}

#[tonic::async_trait]
impl PortalService for Portal {
    async fn describe_project(&self, _: Request<DescribeProjectRequest>) -> Answer<DescribeProjectResponse> {
        let catalogue = self.api.catalogue.current(&self.api.store).await?;
        let versions = catalogue.apps.iter().flat_map(|app| &app.versions);
        let platforms = versions
            .filter(|version| version.state != VersionState::Deprecated && !version.build.variant)
            .map(|version| version.platform.clone());
        Ok(Response::new(DescribeProjectResponse {
            name: catalogue.project_name.clone(),
            master_url: catalogue.master_url.clone(),
            platforms: BTreeSet::from_iter(platforms).into_iter().collect(),
        }))
    }

    async fn create_account(&self, request: Request<CreateAccountRequest>) -> Answer<CreateAccountResponse> {
        let CreateAccountRequest { login, name } = request.into_inner();
        let ((email, password), name) = (checked(login)?, checked_name(&name)?);
        let new = Credentials { password: self.hash(password.clone()).await?, account_key: new_account_key() };
        if self.api.store.add_volunteer(&email, name, &new).await? {
            return Ok(Response::new(CreateAccountResponse { account_key: new.account_key }));
        }
        self.count_guess(&email)?;
        let taken = || Status::already_exists("This email address already has an account, with another password.");
        let account = self.api.store.credentials(&email).await?.ok_or_else(taken)?;
        Ok(Response::new(CreateAccountResponse {
            account_key: self.unlock(account, password).await?.ok_or_else(taken)?,
        }))
    }

    async fn look_up_account(&self, request: Request<LookUpAccountRequest>) -> Answer<LookUpAccountResponse> {
        let (email, password) = checked(request.into_inner().login)?;
        self.count_guess(&email)?;
        let key = match self.api.store.credentials(&email).await? {
            Some(account) => self.unlock(account, password).await?,
            // As slow as a wrong password, so that the time does not tell which addresses are known.
            None => self.hash(password).await.map(|_| None)?,
        };
        let account_key = key.ok_or_else(|| Status::unauthenticated("The email address or the password is wrong."))?;
        Ok(Response::new(LookUpAccountResponse { account_key }))
    }

    async fn read_small_files(&self, request: Request<ReadSmallFilesRequest>) -> Answer<ReadSmallFilesResponse> {
        let found = self.api.store.read_small_files(&sha256s(&request.get_ref().sha256s)?).await?;
        let files = found.into_iter().map(|content| SmallFile { content: content.map(Into::into) }).collect();
        Ok(Response::new(ReadSmallFilesResponse { files }))
    }
}

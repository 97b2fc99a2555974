//! Volunteers' sessions and password links, and the changes to an account that need its password.

use std::time::Duration;

use muster_model::{VolunteerId, md5_hex};
use muster_proto::SecureAccountRequest;
use muster_store::{
    changes::Change,
    passes::{Pass, Purpose},
    profiles::{Profile, Secrets, Who},
};
use muster_web::SessionCookie;
use tonic::Status;

use crate::{
    Api,
    auth::{new_secret, token_hash},
    conventions::invalid,
    passwords::{self, checked_email},
    portal::{Portal, new_account_key},
};

const MAILED_LIFETIME: Duration = Duration::from_secs(3600);

impl Api {
    pub(crate) async fn issue_pass(
        &self,
        change: Option<Change<'_>>,
        purpose: Purpose,
        volunteer: Option<VolunteerId>,
        lifetime: Duration,
    ) -> Result<String, Status> {
        let secret = new_secret("");
        self.store.add_pass(change, Pass { sha256: token_hash(&secret), purpose, volunteer, lifetime }).await?;
        Ok(secret)
    }

    /// Gives a new session.
    pub(crate) async fn log_in(&self, id: VolunteerId) -> Result<String, Status> {
        self.issue_pass(None, Purpose::Session, Some(id), SessionCookie::VOLUNTEER.lifetime).await
    }

    pub(crate) async fn logged_in(&self, session: &str) -> Result<Profile, Status> {
        self.store
            .profile(Who::Pass(Purpose::Session, token_hash(session)))
            .await?
            .ok_or_else(|| Status::unauthenticated("Log in to go on."))
    }
}

impl Portal {
    pub(crate) async fn secure(&self, request: SecureAccountRequest) -> Result<(), Status> {
        let store = &self.api.store;
        let email = self.api.logged_in(&request.session).await?.email.unwrap_or_default();
        let account = self
            .unlock(&email, &md5_hex(&[&request.password, &email]))
            .await?
            .ok_or_else(|| invalid("password", "the password is wrong"))?;
        if request.delete {
            return Ok(store.delete_volunteer(None, account.id).await.map(drop)?);
        }
        let email = if request.new_email.is_empty() { email } else { checked_email(&request.new_email)? };
        let password = if request.new_password.is_empty() {
            &request.password
        } else {
            passwords::check_new(&request.new_password).map(|()| &request.new_password)?
        };
        let hash = self.passwords.hash(md5_hex(&[password, &email])).await?;
        let key = request.replace_keys.then(new_account_key);
        let new = Secrets { email: Some(&email), password: Some(&hash), account_key: key.as_deref() };
        let is_free = store.change_secrets(account.id, new, Some(token_hash(&request.session))).await?;
        is_free.then_some(()).ok_or_else(|| Status::already_exists("This email address already has an account."))
    }

    pub(crate) async fn mail_reset(&self, email: &str) -> Result<(), Status> {
        let mailer = self
            .mailer
            .as_ref()
            .ok_or_else(|| Status::failed_precondition("This project sends no mail. Ask its operator for a link."))?;
        let email = checked_email(email)?;
        let view = self.api.catalogue.current(&self.api.store).await?;
        if let Some(account) = self.api.store.profile(Who::Email(&email)).await?.filter(|_| mailer.rate.allows(&email))
        {
            let code = self.api.issue_pass(None, Purpose::Reset, Some(account.id), MAILED_LIFETIME).await?;
            mailer.send_reset(&email, &view.project_name, &format!("{}reset?code={code}", view.master_url));
        }
        Ok(())
    }

    /// Gives a new session.
    pub(crate) async fn reset(&self, code: &str, password: &str) -> Result<String, Status> {
        let account = self.api.store.profile(Who::Pass(Purpose::Reset, token_hash(code))).await?;
        let account = account.ok_or_else(|| invalid("code", "this link has been used, or has expired"))?;
        passwords::check_new(password)?;
        let hash = self.passwords.hash(md5_hex(&[password, &account.email.unwrap_or_default()])).await?;
        self.api
            .store
            .change_secrets(account.id, Secrets { password: Some(&hash), ..Secrets::default() }, None)
            .await?;
        self.api.log_in(account.id).await
    }
}

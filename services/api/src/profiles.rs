//! Volunteers' own accounts: read, changed, exported and deleted.

use std::time::Duration;

use muster_model::{Earnings, TeamId, VolunteerId, md5_hex, public_cpid, without_address};
use muster_proto::{self as proto, *};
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
    conventions::{check_name, check_prose, check_text, invalid, not_found, timestamp},
    jobs::fate,
    passwords::{self, checked_email},
    portal::{Portal, checked_name, new_account_key},
};

const MAILED_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_VENUES: usize = 10;
const HOSTS_SHOWN: i64 = 100;
const TASKS_SHOWN: i64 = 50;
const TASKS_PER_STRETCH: i64 = 2000;

pub fn earned(earnings: Option<Earnings>) -> Option<Earned> {
    Some(Earnings::earned(earnings, muster_runtime::unix_time()))
}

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

    async fn logged_in(&self, session: &str) -> Result<Profile, Status> {
        self.store
            .profile(Who::Pass(Purpose::Session, token_hash(session)))
            .await?
            .ok_or_else(|| Status::unauthenticated("Log in to go on."))
    }

    async fn owner(&self, credential: &Credential) -> Result<Profile, Status> {
        if credential.account_key.is_empty() {
            return self.logged_in(&credential.session).await;
        }
        check_text("account key", &credential.account_key, 255)?;
        self.store
            .profile(Who::Key(&credential.account_key))
            .await?
            .ok_or_else(|| Status::unauthenticated("No account has this key."))
    }

    pub(crate) async fn show_profile(&self, request: GetProfileRequest) -> Result<GetProfileResponse, Status> {
        let account = match &request.credential {
            Some(credential) => self.owner(credential).await?,
            None => self
                .store
                .profile(Who::Id(VolunteerId(request.id)))
                .await?
                .filter(|account| account.is_public)
                .ok_or_else(|| not_found("public account", request.id))?,
        };
        let public = proto::Profile {
            id: account.id.0,
            name: without_address(&account.name),
            public_cpid: public_cpid(&account.cpid, account.email.as_deref().unwrap_or_default()),
            country: account.country,
            url: account.url,
            create_time: timestamp(account.created_at),
            credit: earned(account.earnings),
            team_id: account.team_id.unwrap_or_default().0,
            team_name: account.team_name.unwrap_or_default(),
            ..Default::default()
        };
        let Some(credential) = request.credential else {
            return Ok(GetProfileResponse { profile: Some(public), ..Default::default() });
        };
        let private = |text: String| if credential.account_key.is_empty() { text } else { String::new() };
        let profile = Some(proto::Profile {
            name: account.name,
            is_public: account.is_public,
            shows_hosts: account.shows_hosts,
            has_accepted_terms: account.has_accepted_terms,
            weak_key: account.weak_key,
            email: private(account.email.unwrap_or_default()),
            account_key: account.account_key,
            preferences: account.preferences,
            ..public
        });
        if !request.with_work {
            return Ok(GetProfileResponse { profile, ..Default::default() });
        }

        let hosts = self.store.own_hosts(account.id, HOSTS_SHOWN).await?;
        let tasks =
            self.store.own_tasks(account.id, &Vec::from_iter(hosts.iter().map(|host| host.id)), TASKS_SHOWN).await?;
        let hosts = hosts.into_iter().map(|host| OwnHost {
            id: host.id.0,
            name: private(host.description.name),
            system: host.description.os,
            cpu_model: host.description.cpu_model,
            cpus: host.description.cpus,
            venue: host.venue,
            contact_time: timestamp(host.contacted_at),
            credit: earned(host.earnings),
        });
        let tasks = tasks.into_iter().map(|task| OwnTask {
            id: task.id.0,
            host_id: task.host_id.0,
            app: task.app,
            send_time: timestamp(task.sent_at),
            outcome: fate(task.state, task.verdict, task.exit_status, false).1,
            seconds: task.elapsed_seconds.unwrap_or(0.0).into(),
            credit: task.credit.credits(),
        });
        Ok(GetProfileResponse { profile, hosts: hosts.collect(), tasks: tasks.collect() })
    }

    pub(crate) async fn change_profile(&self, mut edit: EditProfileRequest) -> Result<(), Status> {
        let account = self.owner(&edit.credential.take().unwrap_or_default()).await?;
        edit.name = edit.name.as_deref().map(checked_name).transpose()?.map(Into::into);
        check_text("country", edit.country(), 100).and(check_text("URL", edit.url(), 250))?;
        let view = self.catalogue.current(&self.store).await?;
        edit.preferences.values().try_for_each(|chosen| crate::preferences::check(chosen, &view))?;
        edit.preferences
            .keys()
            .chain(edit.host_venues.values())
            .filter(|venue| !venue.is_empty())
            .try_for_each(|venue| check_name("venue", venue))?;
        if account.preferences.keys().chain(edit.preferences.keys()).collect::<std::collections::HashSet<_>>().len()
            > MAX_VENUES
        {
            return Err(invalid("preferences", format!("an account may have {MAX_VENUES} venues")));
        }
        if !self.store.owns_hosts(account.id, &Vec::from_iter(edit.host_venues.keys().copied())).await? {
            return Err(Status::not_found("The account has no such host."));
        }
        if let Some(id) = edit.team_id.filter(|&id| id != 0 && Some(TeamId(id)) != account.team_id) {
            self.store
                .public_teams(TeamId(id), "")
                .await?
                .pop()
                .filter(|team| team.is_open)
                .ok_or_else(|| not_found("open team", id))?;
        }
        if let Some(NewTeam { name, description }) = &edit.new_team {
            check_prose("description", description, 1000)?;
            let founded = self.store.found_team(account.id, checked_name(name)?, description.trim()).await?;
            edit.team_id = Some(
                founded
                    .ok_or_else(|| {
                        Status::already_exists("A team has this name already, or you have founded one before.")
                    })?
                    .0,
            );
        }
        Ok(self.store.edit_profile(account.id, &edit).await?)
    }

    pub(crate) async fn export(&self, request: ExportProfileRequest) -> Result<ExportProfileResponse, Status> {
        let id = self.logged_in(&request.session).await?.id;
        let after = request.page_token.split_once('.').and_then(|(time, id)| time.parse().ok().zip(id.parse().ok()));
        let mut text = match after {
            Some(_) => String::new(),
            None => format!("{{{},\n\"tasks\": [", self.store.export_account(id).await?),
        };
        let tasks = self.store.export_tasks(id, after.unwrap_or_default(), TASKS_PER_STRETCH).await?;
        for (place, (.., task)) in tasks.iter().enumerate() {
            text.extend([if place == 0 && after.is_none() { "\n" } else { ",\n" }, task]);
        }
        let next_page_token = tasks.last().map(|(time, id, _)| format!("{time}.{id}")).unwrap_or_default();
        Ok(ExportProfileResponse { text: if tasks.is_empty() { text + "\n]}\n" } else { text }, next_page_token })
    }
}

impl Portal {
    pub(crate) async fn secure(&self, request: SecureAccountRequest) -> Result<(), Status> {
        let (store, email) = (&self.api.store, self.api.logged_in(&request.session).await?.email.unwrap_or_default());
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
        let (hash, key) =
            (self.passwords.hash(md5_hex(&[password, &email])).await?, request.replace_keys.then(new_account_key));
        let new = Secrets { email: Some(&email), password: Some(&hash), account_key: key.as_deref() };
        let is_free = store.change_secrets(account.id, new, Some(token_hash(&request.session))).await?;
        is_free.then_some(()).ok_or_else(|| Status::already_exists("This email address already has an account."))
    }

    pub(crate) async fn mail_reset(&self, email: &str) -> Result<(), Status> {
        let mailer = self
            .mailer
            .as_ref()
            .ok_or_else(|| Status::failed_precondition("This project sends no mail. Ask its operator for a link."))?;
        let (email, view) = (checked_email(email)?, self.api.catalogue.current(&self.api.store).await?);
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

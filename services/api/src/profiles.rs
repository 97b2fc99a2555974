//! Volunteers' own accounts: read, changed and exported.

use std::collections::HashSet;

use muster_model::{Earnings, TeamId, VolunteerId, public_cpid, without_address};
use muster_proto::{self as proto, *};
use muster_store::profiles::{Profile, Who};
use tonic::Status;

use crate::{
    Api,
    conventions::{check_name, check_prose, check_text, invalid, not_found, timestamp},
    jobs::fate,
    portal::checked_name,
};

const MAX_VENUES: usize = 10;
const HOSTS_SHOWN: i64 = 100;
const TASKS_SHOWN: i64 = 50;
const TASKS_PER_STRETCH: i64 = 2000;

pub fn earned(earnings: Option<Earnings>) -> Option<Earned> {
    Some(Earnings::earned(earnings, muster_runtime::unix_time()))
}

impl Api {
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
        if account.preferences.keys().chain(edit.preferences.keys()).collect::<HashSet<_>>().len() > MAX_VENUES {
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
            let taken = || Status::already_exists("A team has this name already, or you have founded one before.");
            edit.team_id = Some(founded.ok_or_else(taken)?.0);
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

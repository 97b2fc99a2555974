//! Volunteers' accounts, teams and hosts, for operators.

use muster_model::{Earnings, HostId, Scope, TeamId, VolunteerId};
use muster_proto::{fleet_service_server::FleetService, *};
use muster_runtime::unix_time;
use muster_store::{
    Page,
    passes::Purpose,
    preferences,
    profiles::Who,
    volunteers::{self, Marks},
};
use tonic::{Code, Request, Response};

use crate::{
    Api,
    conventions::{Answer, check_name, masked, not_found, page, paged, refusal, timestamp},
    passwords::checked_email,
    portal::{checked_name, new_account_key},
};

#[tonic::async_trait]
impl FleetService for Api {
    async fn create_volunteer(&self, request: Request<CreateVolunteerRequest>) -> Answer<CreateVolunteerResponse> {
        let (caller, CreateVolunteerRequest { name, email }) = self.authorize(request, &[Scope::Admin]).await?;
        let (name, account_key) = (checked_name(&name)?, new_account_key());
        let email = Some(&*email).filter(|email| !email.is_empty()).map(checked_email).transpose()?;
        let change = caller.change("create an account".into());
        let taken = || refusal(Code::AlreadyExists, "EMAIL_TAKEN", "this email address already has an account");
        let stored =
            self.store.create_volunteer(change, email.as_deref(), name, &account_key).await?.ok_or_else(taken)?;
        Ok(Response::new(CreateVolunteerResponse { volunteer: Some(volunteer(stored)), account_key }))
    }

    async fn list_volunteers(&self, request: Request<ListVolunteersRequest>) -> Answer<ListVolunteersResponse> {
        let (_, request) = self.authorize(request, &[Scope::Admin]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let (volunteers, next_page_token) =
            paged(page, self.store.volunteers(page).await?, |row| row.id.0.into(), volunteer);
        Ok(Response::new(ListVolunteersResponse { volunteers, next_page_token }))
    }

    async fn update_volunteer(&self, request: Request<UpdateVolunteerRequest>) -> Answer<UpdateVolunteerResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let Volunteer { id, beta, banned, pool, team_id, .. } = request.volunteer.unwrap_or_default();
        let [set_beta, set_banned, set_pool, set_team] =
            masked(request.update_mask.as_ref(), ["beta", "banned", "pool", "team_id"])?;
        let marks = Marks {
            beta: set_beta.then_some(beta),
            banned: set_banned.then_some(banned),
            pool: set_pool.then_some(&*pool),
            team: set_team.then_some(TeamId(team_id)),
            venue: None,
        };
        let change = caller.change(format!("change account {id}{}", self.checked_marks(marks).await?));
        let stored = self.store.update_volunteer(change, VolunteerId(id), marks).await?;
        Ok(Response::new(UpdateVolunteerResponse {
            volunteer: Some(volunteer(stored.ok_or_else(|| not_found("account", id))?)),
        }))
    }

    async fn list_hosts(&self, request: Request<ListHostsRequest>) -> Answer<ListHostsResponse> {
        let (_, request) = self.authorize(request, &[Scope::Admin]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let (hosts, next_page_token) = paged(page, self.store.hosts(page).await?, |row| row.id.0.into(), host);
        Ok(Response::new(ListHostsResponse { hosts, next_page_token }))
    }

    async fn get_host(&self, request: Request<GetHostRequest>) -> Answer<GetHostResponse> {
        let (_, GetHostRequest { id }) = self.authorize(request, &[Scope::Admin]).await?;
        let found = self
            .store
            .hosts(Page { after: Some(i64::from(id) - 1), limit: 1 })
            .await?
            .pop()
            .filter(|row| row.id.0 == id);
        Ok(Response::new(GetHostResponse { host: Some(host(found.ok_or_else(|| not_found("host", id))?)) }))
    }

    async fn create_account_link(
        &self,
        request: Request<CreateAccountLinkRequest>,
    ) -> Answer<CreateAccountLinkResponse> {
        let (caller, CreateAccountLinkRequest { volunteer_id: id }) = self.authorize(request, &[Scope::Admin]).await?;
        let (volunteer, lifetime) = ((id != 0).then_some(VolunteerId(id)), std::time::Duration::from_secs(7 * 86_400));
        let (purpose, page, action) = match volunteer {
            None => (Purpose::Invitation, "join", "invite a volunteer".into()),
            Some(volunteer) => {
                let account = self.store.profile(Who::Id(volunteer)).await?.ok_or_else(|| not_found("account", id))?;
                account.email.ok_or_else(|| {
                    refusal(
                        Code::FailedPrecondition,
                        "NO_EMAIL",
                        "an account with no email address cannot have a password",
                    )
                })?;
                (Purpose::Reset, "reset", format!("issue a password link for account {id}"))
            }
        };
        let code = self.issue_pass(Some(caller.change(action)), purpose, volunteer, lifetime).await?;
        Ok(Response::new(CreateAccountLinkResponse {
            url: format!("{}{page}?code={code}", self.catalogue.current(&self.store).await?.master_url),
        }))
    }

    async fn delete_volunteer(&self, request: Request<DeleteVolunteerRequest>) -> Answer<DeleteVolunteerResponse> {
        let (caller, DeleteVolunteerRequest { id }) = self.authorize(request, &[Scope::Admin]).await?;
        let was_there =
            self.store.delete_volunteer(Some(caller.change(format!("delete account {id}"))), VolunteerId(id)).await?;
        was_there.then(|| Response::new(DeleteVolunteerResponse {})).ok_or_else(|| not_found("account", id))
    }

    async fn update_host(&self, request: Request<UpdateHostRequest>) -> Answer<UpdateHostResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let Host { id, banned, pool, venue, .. } = request.host.unwrap_or_default();
        let [set_banned, set_pool, set_venue] = masked(request.update_mask.as_ref(), ["banned", "pool", "venue"])?;
        let marks = Marks {
            banned: set_banned.then_some(banned),
            pool: set_pool.then_some(&*pool),
            venue: set_venue.then_some(&*venue),
            ..Marks::default()
        };
        let change = caller.change(format!("change host {id}{}", self.checked_marks(marks).await?));
        let stored = self.store.update_host(change, HostId(id), marks).await?;
        Ok(Response::new(UpdateHostResponse { host: Some(host(stored.ok_or_else(|| not_found("host", id))?)) }))
    }

    async fn explain_host(&self, request: Request<ExplainHostRequest>) -> Answer<ExplainHostResponse> {
        let (_, ExplainHostRequest { id }) = self.authorize(request, &[Scope::Admin]).await?;
        self.replay(HostId(id)).await.map(Response::new)
    }

    async fn reset_quotas(&self, request: Request<ResetQuotasRequest>) -> Answer<ResetQuotasResponse> {
        let (caller, ResetQuotasRequest { host_id }) = self.authorize(request, &[Scope::Admin]).await?;
        let host = (host_id != 0).then_some(HostId(host_id));
        let full = self.catalogue.current(&self.store).await?.rulebook.policy.limits.daily_quota;
        if let Some(id) = host {
            self.store.recall_host(id).await?.ok_or_else(|| not_found("host", host_id))?;
        }
        let change = caller
            .change(host.map_or("reset every host's quotas".into(), |id| format!("reset the quotas of host {id}")));
        Ok(Response::new(ResetQuotasResponse { hosts: self.store.reset_quotas(change, host, full).await? }))
    }

    async fn transfer_file(&self, request: Request<TransferFileRequest>) -> Answer<TransferFileResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let batch = self.transfer(&caller, request).await?;
        Ok(Response::new(TransferFileResponse { batch: self.shown(&caller, batch.0).await? }))
    }

    async fn create_team(&self, request: Request<CreateTeamRequest>) -> Answer<CreateTeamResponse> {
        let (caller, CreateTeamRequest { name }) = self.authorize(request, &[Scope::Admin]).await?;
        let stored =
            self.store.create_team(caller.change(format!("create the team {name:?}")), checked_name(&name)?).await?;
        let stored =
            stored.ok_or_else(|| refusal(Code::AlreadyExists, "NAME_TAKEN", "a team has this name already"))?;
        Ok(Response::new(CreateTeamResponse { team: Some(team(stored)) }))
    }

    async fn list_teams(&self, request: Request<ListTeamsRequest>) -> Answer<ListTeamsResponse> {
        let (_, request) = self.authorize(request, &[Scope::Admin]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let (teams, next_page_token) = paged(page, self.store.teams(page).await?, |row| row.id.0.into(), team);
        Ok(Response::new(ListTeamsResponse { teams, next_page_token }))
    }

    async fn get_preferences(&self, request: Request<GetPreferencesRequest>) -> Answer<GetPreferencesResponse> {
        let (_, GetPreferencesRequest { volunteer_id: id }) = self.authorize(request, &[Scope::Admin]).await?;
        Ok(Response::new(GetPreferencesResponse {
            venues: self.store.preferences(VolunteerId(id)).await?.ok_or_else(|| not_found("account", id))?,
        }))
    }

    async fn set_preferences(&self, request: Request<SetPreferencesRequest>) -> Answer<SetPreferencesResponse> {
        let (caller, SetPreferencesRequest { volunteer_id: id, venue, preferences }) =
            self.authorize(request, &[Scope::Admin]).await?;
        let words = self.checked_marks(Marks { venue: Some(&venue), ..Marks::default() }).await?;
        if let Some(chosen) = &preferences {
            crate::preferences::check(chosen, &*self.catalogue.current(&self.store).await?)?;
        }
        let change = caller.change(format!("change the preferences of account {id}{words}"));
        let found = self.store.set_preferences(change, VolunteerId(id), &venue, preferences.as_ref()).await?;
        found.then(|| Response::new(SetPreferencesResponse {})).ok_or_else(|| not_found("account", id))
    }
}

impl Api {
    /// The marks in words, for the record.
    async fn checked_marks(
        &self,
        Marks { beta, banned, pool, team, venue }: Marks<'_>,
    ) -> Result<String, tonic::Status> {
        let view = self.catalogue.current(&self.store).await?;
        if let Some(unknown) = pool.filter(|pool| !pool.is_empty() && !view.tree.spec.pools.contains_key(*pool)) {
            return Err(not_found("pool", unknown));
        }
        if let Some(id) = team.filter(|id| id.0 != 0) {
            let next = self.store.teams(Page { after: Some(i64::from(id.0) - 1), limit: 1 }).await?;
            next.iter().find(|team| team.id == id).ok_or_else(|| not_found("team", id.0))?;
        }
        venue.filter(|venue| !venue.is_empty()).map(|venue| check_name("venue", venue)).transpose()?;
        let words = [
            beta.map(|beta| format!(", beta {beta}")),
            banned.map(|banned| format!(", banned {banned}")),
            pool.map(|pool| format!(", pool {pool:?}")),
            team.map(|team| format!(", team {team}")),
            venue.map(|venue| format!(", venue {venue:?}")),
        ];
        Ok(words.into_iter().flatten().collect())
    }
}

fn volunteer(row: volunteers::Volunteer) -> Volunteer {
    let volunteers::Volunteer { id, name, email, beta, banned, pool, team_id, earnings } = row;
    let (credit, recent_credit) = Earnings::shown(earnings, unix_time());
    Volunteer {
        id: id.0,
        name,
        email: email.unwrap_or_default(),
        credit,
        recent_credit,
        beta,
        banned,
        pool,
        team_id: team_id.unwrap_or_default().0,
    }
}

fn team(preferences::Team { id, name, members, earnings }: preferences::Team) -> Team {
    let (credit, recent_credit) = Earnings::shown(earnings, unix_time());
    Team { id: id.0, name, members: members as u64, credit, recent_credit }
}

fn host(row: volunteers::Host) -> Host {
    let (credit, recent_credit) = Earnings::shown(row.earnings, unix_time());
    Host {
        id: row.id.0,
        volunteer_id: row.volunteer_id.0,
        system: format!("{} {}", row.description.os, row.description.os_version).trim().into(),
        cpu_model: row.description.cpu_model,
        gpus: row
            .description
            .gpus
            .into_iter()
            .map(|gpu| format!("{} × {} {}", gpu.count, gpu.kind, gpu.model))
            .collect(),
        name: row.description.name,
        platforms: row.description.platforms,
        cpus: row.description.cpus,
        memory_bytes: row.description.memory_bytes as u64,
        contact_time: timestamp(row.contacted_at),
        credit,
        recent_credit,
        venue: row.venue,
        banned: row.banned,
        pool: row.pool,
    }
}

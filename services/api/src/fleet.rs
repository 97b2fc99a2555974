//! Volunteers' accounts and their hosts, for operators.

use muster_model::{HostId, Scope, VolunteerId};
use muster_proto::{fleet_service_server::FleetService, *};
use muster_store::volunteers;
use tonic::{Code, Request, Response};

use crate::{
    Api,
    conventions::{Answer, invalid, masked, not_found, page, paged, refusal, timestamp},
    portal::{checked_email, checked_name, new_account_key},
};

#[tonic::async_trait]
impl FleetService for Api {
    async fn create_volunteer(&self, request: Request<CreateVolunteerRequest>) -> Answer<CreateVolunteerResponse> {
        let (caller, CreateVolunteerRequest { name, email }) = self.authorize(request, &[Scope::Admin]).await?;
        let (name, account_key) = (checked_name(&name)?, new_account_key());
        let email = Some(&*email).filter(|email| !email.is_empty()).map(checked_email).transpose()?;
        let change = caller.change(format!("create the account {name:?}"));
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
        let Volunteer { id, beta, banned, .. } = request.volunteer.unwrap_or_default();
        let [set_beta, set_banned] = masked(request.update_mask.as_ref(), ["beta", "banned"])?;
        let (beta, banned) = (set_beta.then_some(beta), set_banned.then_some(banned));
        let mut action = format!("change account {id}");
        action.extend(
            [("beta", beta), ("banned", banned)]
                .iter()
                .filter_map(|(name, value)| Some(format!(", {name} {}", (*value)?))),
        );
        let stored = self.store.update_volunteer(caller.change(action), VolunteerId(id), beta, banned).await?;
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

    async fn update_host(&self, request: Request<UpdateHostRequest>) -> Answer<UpdateHostResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let Host { id, banned, .. } = request.host.unwrap_or_default();
        if masked(request.update_mask.as_ref(), ["banned"])? != [true] {
            return Err(invalid("update_mask", "the mask names nothing to change"));
        }
        let stored = self
            .store
            .ban_host(caller.change(format!("change host {id}, banned {banned}")), HostId(id), banned)
            .await?;
        Ok(Response::new(UpdateHostResponse { host: Some(host(stored.ok_or_else(|| not_found("host", id))?)) }))
    }
}

fn volunteer(row: volunteers::Volunteer) -> Volunteer {
    let volunteers::Volunteer { id, name, email, beta, banned, credit } = row;
    Volunteer { id: id.0, name, email: email.unwrap_or_default(), credit: credit.credits(), beta, banned }
}

fn host(row: volunteers::Host) -> Host {
    Host {
        id: row.id.0,
        volunteer_id: row.volunteer_id.0,
        name: row.description.name,
        platforms: row.description.platforms,
        cpus: row.description.cpus,
        memory_bytes: row.description.memory_bytes,
        contact_time: timestamp(row.contacted_at),
        credit: row.credit.credits(),
        banned: row.banned,
    }
}

//! Volunteers' accounts and their hosts, for operators.

use muster_model::{HostId, Scope, VolunteerId};
use muster_proto::{fleet_service_server::FleetService, *};
use muster_store::volunteers::{self, Marks};
use tonic::{Code, Request, Response};

use crate::{
    Api,
    conventions::{Answer, masked, not_found, page, paged, refusal, timestamp},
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
        let Volunteer { id, beta, banned, pool, .. } = request.volunteer.unwrap_or_default();
        let [set_beta, set_banned, set_pool] = masked(request.update_mask.as_ref(), ["beta", "banned", "pool"])?;
        let marks = Marks {
            beta: set_beta.then_some(beta),
            banned: set_banned.then_some(banned),
            pool: set_pool.then_some(&*pool),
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

    async fn update_host(&self, request: Request<UpdateHostRequest>) -> Answer<UpdateHostResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        let Host { id, banned, pool, .. } = request.host.unwrap_or_default();
        let [set_banned, set_pool] = masked(request.update_mask.as_ref(), ["banned", "pool"])?;
        let marks = Marks { beta: None, banned: set_banned.then_some(banned), pool: set_pool.then_some(&*pool) };
        let change = caller.change(format!("change host {id}{}", self.checked_marks(marks).await?));
        let stored = self.store.update_host(change, HostId(id), marks).await?;
        Ok(Response::new(UpdateHostResponse { host: Some(host(stored.ok_or_else(|| not_found("host", id))?)) }))
    }
}

impl Api {
    /// The marks in words, for the record.
    async fn checked_marks(&self, Marks { beta, banned, pool }: Marks<'_>) -> Result<String, tonic::Status> {
        let view = self.catalogue.current(&self.store).await?;
        if let Some(unknown) = pool.filter(|pool| !pool.is_empty() && !view.tree.spec.pools.contains_key(*pool)) {
            return Err(not_found("pool", unknown));
        }
        let words = [
            beta.map(|beta| format!(", beta {beta}")),
            banned.map(|banned| format!(", banned {banned}")),
            pool.map(|pool| format!(", pool {pool:?}")),
        ];
        Ok(words.into_iter().flatten().collect())
    }
}

fn volunteer(row: volunteers::Volunteer) -> Volunteer {
    let volunteers::Volunteer { id, name, email, beta, banned, credit, pool } = row;
    Volunteer { id: id.0, name, email: email.unwrap_or_default(), credit: credit.credits(), beta, banned, pool }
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
        pool: row.pool,
    }
}

//! The calls behind the volunteers' pages. Nothing public names anyone who has not agreed to that.

use muster_model::{CREDIT_PER_OPERATION, Earner, TeamId, without_address};
use muster_proto::{site_service_server::SiteService, *};
use muster_store::rankings;
use tonic::{Request, Response};

use crate::{
    auth::token_hash,
    conventions::{Answer, check_text},
    portal::Portal,
    profiles::earned,
};

#[tonic::async_trait]
impl SiteService for Portal {
    async fn get_profile(&self, request: Request<GetProfileRequest>) -> Answer<GetProfileResponse> {
        self.api.show_profile(request.into_inner()).await.map(Response::new)
    }

    async fn edit_profile(&self, request: Request<EditProfileRequest>) -> Answer<EditProfileResponse> {
        self.api.change_profile(request.into_inner()).await.map(|()| Response::new(EditProfileResponse {}))
    }

    async fn secure_account(&self, request: Request<SecureAccountRequest>) -> Answer<SecureAccountResponse> {
        self.secure(request.into_inner()).await.map(|()| Response::new(SecureAccountResponse {}))
    }

    async fn request_reset(&self, request: Request<RequestResetRequest>) -> Answer<RequestResetResponse> {
        self.mail_reset(&request.get_ref().email).await.map(|()| Response::new(RequestResetResponse {}))
    }

    async fn reset_password(&self, request: Request<ResetPasswordRequest>) -> Answer<ResetPasswordResponse> {
        let ResetPasswordRequest { code, password } = request.into_inner();
        Ok(Response::new(ResetPasswordResponse { session: self.reset(&code, &password).await? }))
    }

    async fn log_out(&self, request: Request<LogOutRequest>) -> Answer<LogOutResponse> {
        self.api.store.end_pass(&token_hash(&request.get_ref().session)).await?;
        Ok(Response::new(LogOutResponse {}))
    }

    async fn export_profile(&self, request: Request<ExportProfileRequest>) -> Answer<ExportProfileResponse> {
        self.api.export(request.into_inner()).await.map(Response::new)
    }

    async fn list_leaders(&self, request: Request<ListLeadersRequest>) -> Answer<ListLeadersResponse> {
        let request = request.into_inner();
        let earner = match request.ranking() {
            Ranking::Unspecified => Earner::Volunteer,
            Ranking::Hosts => Earner::Host,
            Ranking::Teams => Earner::Team,
        };
        let leader = |rankings::Leader { earnings, name, detail }| Leader {
            id: if name.is_some() { earnings.id as i32 } else { 0 },
            detail: without_address(&detail.unwrap_or_default()).chars().take(120).collect(),
            name: name.map_or("Anonymous".into(), |name| without_address(&name)),
            credit: earned(Some(earnings)),
        };
        let rows = self
            .api
            .store
            .leaders(earner, request.by_total, (request.team_id != 0).then_some(TeamId(request.team_id)))
            .await?;
        Ok(Response::new(ListLeadersResponse { leaders: rows.into_iter().map(leader).collect() }))
    }

    async fn find_teams(&self, request: Request<FindTeamsRequest>) -> Answer<FindTeamsResponse> {
        let FindTeamsRequest { id, name_part } = request.into_inner();
        check_text("name", &name_part, 255)?;
        let teams = self.api.store.public_teams(TeamId(id), name_part.trim()).await?;
        let now = muster_runtime::unix_time();
        Ok(Response::new(FindTeamsResponse { teams: teams.into_iter().map(|team| team.shown(now)).collect() }))
    }

    async fn describe_server(&self, _: Request<DescribeServerRequest>) -> Answer<DescribeServerResponse> {
        let store = &self.api.store;
        let population = async |earner| {
            store.population(earner).await.map(|counted| {
                Some(Population {
                    with_credit: counted.with_credit as u64,
                    with_recent_credit: counted.with_recent_credit as u64,
                    new: counted.new as u64,
                })
            })
        };
        let (loads, due, ages, volunteers, hosts) = tokio::try_join!(
            store.app_loads(),
            store.totals(),
            store.backlog_ages(),
            population(Earner::Volunteer),
            population(Earner::Host)
        )?;
        let daily: f64 = loads.iter().filter_map(|(.., earnings)| earned(*earnings)).map(|credit| credit.recent).sum();
        Ok(Response::new(DescribeServerResponse {
            apps: loads
                .into_iter()
                .map(|(id, name, unsent, out, _)| AppLoad {
                    id: id.0,
                    name,
                    unsent: unsent as u64,
                    in_progress: out as u64,
                })
                .collect(),
            volunteers,
            hosts,
            gflops: daily / CREDIT_PER_OPERATION / 86_400e9,
            backlog_seconds: ages.into_iter().collect(),
            to_validate: due.transitions_due as u64,
            to_assimilate: due.deliveries_due as u64,
        }))
    }
}

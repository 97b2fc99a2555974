//! The pages that anyone may see.

use std::sync::Arc;

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{portal_service_client::PortalServiceClient, site_service_client::SiteServiceClient, *};
use muster_runtime::call;
use muster_web::{Figure, Moment};
use tonic::Status;

use super::visitor::{Page, Visitor, see};
use crate::{Gateway, recent::Recent};

pub struct Public {
    project: Recent<(), DescribeProjectResponse>,
    server: Recent<(), DescribeServerResponse>,
    leaders: Recent<ListLeadersRequest, ListLeadersResponse>,
    teams: Recent<(), FindTeamsResponse>,
}

impl Public {
    pub fn new() -> Self {
        Self { project: Recent::new(), server: Recent::new(), leaders: Recent::new(), teams: Recent::new() }
    }
}

impl Gateway {
    pub async fn project(&self) -> Result<Arc<DescribeProjectResponse>, Status> {
        self.public
            .project
            .get((), call!(self.api, PortalServiceClient::describe_project, DescribeProjectRequest {}))
            .await
    }

    pub async fn server(&self) -> Result<Arc<DescribeServerResponse>, Status> {
        self.public.server.get((), call!(self.api, SiteServiceClient::describe_server, DescribeServerRequest {})).await
    }

    async fn leaders(&self, request: ListLeadersRequest) -> Result<Arc<ListLeadersResponse>, Status> {
        self.public.leaders.get(request, call!(self.api, SiteServiceClient::list_leaders, request)).await
    }

    /// A search reads every team, so it counts against the caller's rate.
    pub async fn teams(
        &self,
        id: i32,
        name_part: &str,
        origin: crate::shares::Origin,
    ) -> Result<Arc<FindTeamsResponse>, Status> {
        let ask = call!(self.api, SiteServiceClient::find_teams, FindTeamsRequest { id, name_part: name_part.into() });
        match (id, name_part) {
            (0, "") => return self.public.teams.get((), ask).await,
            (0, _) => crate::attach::within(&self.log_ins, origin)?,
            _ => {}
        }
        ask.await.map(Arc::new)
    }
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home<'a> {
    project: &'a DescribeProjectResponse,
    is_logged_in: bool,
}

pub async fn home(visitor: Visitor) -> Page {
    visitor.page("./", &visitor.project.name, Home { project: &visitor.project, is_logged_in: visitor.is_logged_in() })
}

#[derive(Template)]
#[template(path = "status.html")]
struct ServerStatus {
    server: Arc<DescribeServerResponse>,
    stages: [(&'static str, bool); 3],
}

pub async fn status(visitor: Visitor) -> Page {
    let server = visitor.gateway.server().await?;
    let stages =
        [("Checking results", "transition"), ("Granting credit", "credit"), ("Collecting answers", "delivery")];
    visitor.page(
        "status",
        "Status",
        ServerStatus {
            stages: stages.map(|(name, stage)| (name, muster_boinc::web::keeps_up(&server, stage))),
            server,
        },
    )
}

#[derive(Template)]
#[template(path = "leaders.html")]
struct Leaders {
    board: Arc<ListLeadersResponse>,
    of: &'static str,
    by_total: bool,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Choice {
    of: String,
    by: String,
    id: i32,
    name: String,
}

const RANKINGS: [(&str, Ranking); 3] =
    [("volunteers", Ranking::Unspecified), ("hosts", Ranking::Hosts), ("teams", Ranking::Teams)];

pub async fn leaders(visitor: Visitor, Query(choice): Query<Choice>) -> Page {
    let (of, ranking) = RANKINGS.into_iter().find(|(name, _)| *name == choice.of).unwrap_or(RANKINGS[0]);
    let by_total = choice.by == "total";
    let board = visitor.gateway.leaders(ListLeadersRequest { ranking: ranking.into(), by_total, team_id: 0 }).await?;
    visitor.page("leaders", "Leaders", Leaders { board, of, by_total })
}

#[derive(Template)]
#[template(path = "teams.html")]
struct Teams {
    found: Arc<FindTeamsResponse>,
    search: String,
    is_logged_in: bool,
}

pub async fn teams(visitor: Visitor, Query(choice): Query<Choice>) -> Page {
    let found = visitor.gateway.teams(0, &choice.name, visitor.origin).await?;
    visitor.page("teams", "Teams", Teams { found, search: choice.name, is_logged_in: visitor.is_logged_in() })
}

#[derive(serde::Deserialize)]
pub struct Founding {
    name: String,
    description: String,
}

pub async fn found_team(visitor: Visitor, Form(Founding { name, description }): Form<Founding>) -> Page {
    match visitor.edit(EditProfileRequest { new_team: Some(NewTeam { name, description }), ..Default::default() }).await
    {
        Ok(()) => see(&format!("team?id={}", visitor.account(false).await?.0.team_id)),
        Err(status) => teams(visitor.refused(status), Query::default()).await,
    }
}

#[derive(Template)]
#[template(path = "team.html")]
struct TeamPage<'a> {
    team: &'a PublicTeam,
    board: Arc<ListLeadersResponse>,
    of: &'static str,
    /// Unset for a stranger.
    is_member: Option<bool>,
}

pub async fn team(visitor: Visitor, Query(Choice { id, .. }): Query<Choice>) -> Page {
    let found = visitor.gateway.teams(id, "", visitor.origin).await?;
    let team =
        found.teams.iter().find(|team| team.id == id).ok_or_else(|| Status::not_found("There is no such team."))?;
    let board = visitor.gateway.leaders(ListLeadersRequest { team_id: id, ..Default::default() }).await?;
    let is_member = visitor.account(false).await.ok().map(|(profile, _)| profile.team_id == id);
    visitor.page("teams", &team.name, TeamPage { team, board, of: "volunteers", is_member })
}

#[derive(serde::Deserialize)]
pub struct Membership {
    team: i32,
}

pub async fn join_team(
    visitor: Visitor,
    Query(Choice { id, .. }): Query<Choice>,
    Form(Membership { team }): Form<Membership>,
) -> Page {
    visitor.edit(EditProfileRequest { team_id: Some(team), ..Default::default() }).await?;
    see(&format!("team?id={id}&saved"))
}

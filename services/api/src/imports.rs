//! Takes over a BOINC project's people.

use muster_model::Scope;
use muster_proto::{import_service_server::ImportService, *};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    Api,
    conventions::{Answer, invalid, refusal},
};

/// Half of what 64 bits of millionths hold, so that there is room to go on earning.
const MAX_CREDIT: f64 = 4.6e12;

fn check(records: &ImportRecordsRequest) -> Result<(), Status> {
    let ImportRecordsRequest { teams, volunteers, hosts, standings, .. } = records;
    let mut earners = (teams.iter().map(|team| ("team", team.id, team.credit, team.recent_credit)))
        .chain(volunteers.iter().map(|account| ("account", account.id, account.credit, account.recent_credit)))
        .chain(hosts.iter().map(|host| ("host", host.id, host.credit, host.recent_credit)));
    if let Some((kind, id, ..)) = earners.find(|&(_, id, total, recent)| {
        id < 1 || !(0.0..=MAX_CREDIT).contains(&total) || !(0.0..=MAX_CREDIT).contains(&recent)
    }) {
        return Err(invalid(
            "credit",
            format!("{kind} {id}: an id must be above 0, and credit from 0 to {MAX_CREDIT:e}"),
        ));
    }
    if standings.iter().any(|standing| {
        [&standing.work_ratio, &standing.pace, &standing.turnaround].iter().any(|average| average.len() != 3)
    }) {
        return Err(invalid("standings", "an average has three figures"));
    }
    Ok(())
}

#[tonic::async_trait]
impl ImportService for Api {
    async fn import_records(&self, request: Request<Streaming<ImportRecordsRequest>>) -> Answer<ImportRecordsResponse> {
        let (caller, mut messages) = self.authorize(request, &[Scope::Admin]).await?;
        let why = "this project has accounts, teams, contacts or changes of its own, which an import would destroy: \
            import into a new one";
        let mut import =
            self.store.begin_import().await?.ok_or_else(|| refusal(Code::FailedPrecondition, "PROJECT_IN_USE", why))?;
        while let Some(mut records) = messages.message().await? {
            check(&records)?;
            records.volunteers.iter_mut().for_each(|account| account.email = account.email.trim().to_lowercase());
            import
                .add(&records)
                .await?
                .map_err(|rule| invalid("records", format!("two records share what must be unique ({rule})")))?;
            if records.last {
                return Ok(Response::new(ImportRecordsResponse {
                    counts: import.finish(caller.change("import a BOINC project's people".into())).await?,
                }));
            }
        }
        Err(invalid("last", "the stream ended before a message marked `last`"))
    }
}

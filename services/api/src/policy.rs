//! The operator's policy: checked, applied and tried on hosts.

use std::collections::{BTreeMap, BTreeSet};

use muster_dispatch::{Policy, Rulebook};
use muster_model::{Catalogue, Scope};
use muster_proto::{policy_service_server::PolicyService, *};
use muster_store::catalogue::View;
use tonic::{Request, Response, Status};

use crate::{
    Api,
    conventions::{Answer, invalid, not_found, page, paged},
    differences::{change, flatten},
    explanations::{Stranger, ruling, usage_text},
};

fn checked(file: &str, view: &View) -> Result<Rulebook, Status> {
    // That is what a failed `policy show > FILE` leaves.
    if file.trim().is_empty() {
        return Err(invalid("file", "it is empty: for the defaults, write {}"));
    }
    let catalogue: &Catalogue = view;
    let book = view.rulebook.policy.replaced_by(file).and_then(|policy| Rulebook::new(policy, &mut catalogue.clone()));
    book.and_then(|book| book.check_against(catalogue).map(|()| book)).map_err(|why| invalid("file", why))
}

fn differences(old: &Policy, new: &Policy) -> Vec<String> {
    let [old, new] = [old, new].map(|policy| {
        let mut all = BTreeMap::from_iter(
            policy.plan_classes.keys().map(|name| (format!("plan_classes.{name}"), "defined".to_owned())),
        );
        flatten(String::new(), serde_json::to_value(policy).unwrap_or_default(), &mut |name, value| {
            drop(all.insert(name, value))
        });
        all
    });
    let names =
        BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter(|name| old.get(*name) != new.get(*name));
    names.map(|name| change(name, old.get(name), new.get(name))).collect()
}

#[tonic::async_trait]
impl PolicyService for Api {
    async fn apply_policy(&self, request: Request<ApplyPolicyRequest>) -> Answer<ApplyPolicyResponse> {
        let (caller, ApplyPolicyRequest { file, validate_only }) = self.authorize(request, &[Scope::Admin]).await?;
        loop {
            let view = self.catalogue.current(&self.store).await?;
            let book = checked(&file, &view)?;
            // Queues were charged, and hosts' statistics kept, for the processor that a version had.
            let mut versions = view.apps.iter().flat_map(|app| &app.versions);
            if let Some(moved) = versions.find(|version| {
                book.classes.get(&version.plan_class).is_some_and(|class| class.processor() != version.processor)
            }) {
                return Err(invalid(
                    "file",
                    format!(
                        "plan class {:?}: versions have it for the {} processor, so give the new one another name",
                        moved.plan_class, moved.processor
                    ),
                ));
            }
            let changes = differences(&view.rulebook.policy, &book.policy);
            let change = caller.change(format!("apply a policy: {:.2000}", changes.join("; ")));
            if validate_only || changes.is_empty() || self.store.put_policy(change, &view, &book.policy).await? {
                return Ok(Response::new(ApplyPolicyResponse { changes }));
            }
        }
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Answer<GetPolicyResponse> {
        self.authorize(request, &[Scope::Read]).await?;
        let book = &self.catalogue.current(&self.store).await?.rulebook;
        let classes = book.classes.iter().filter(|(name, _)| !name.is_empty());
        let plan_classes =
            classes.map(|(name, class)| (name.clone(), serde_json::to_string(class).unwrap_or_default())).collect();
        Ok(Response::new(GetPolicyResponse { file: book.policy.to_yaml(), plan_classes }))
    }

    async fn match_plan_class(&self, request: Request<MatchPlanClassRequest>) -> Answer<MatchPlanClassResponse> {
        let (_, MatchPlanClassRequest { page_size, page_token, plan_class, file }) =
            self.authorize(request, &[Scope::Admin]).await?;
        let page = page(page_size, &page_token)?;
        let view = self.catalogue.current(&self.store).await?;
        let facts = self.facts.get(&self.store).await?;
        let trial = Some(&file).filter(|file| !file.is_empty()).map(|file| checked(file, &view)).transpose()?;
        let book = trial.as_ref().unwrap_or(&view.rulebook);
        let class = book.classes.get(&plan_class).ok_or_else(|| not_found("plan class", &plan_class))?;
        let (hosts, next_page_token) = paged(
            page,
            self.store.active_hosts(page).await?,
            |host| host.id.0.into(),
            |host| {
                let stranger = Stranger::new(host);
                let verdict = class
                    .check(&stranger.applicant((&view, book, &facts)), 1.0)
                    .map(|usage| usage_text(&usage, usage.projected_flops))
                    .map_err(|why| why.to_string());
                (stranger.host.id.0, ruling("", stranger.host.description.name.clone(), verdict))
            },
        );
        Ok(Response::new(MatchPlanClassResponse { hosts: hosts.into_iter().collect(), next_page_token }))
    }
}

//! Gives one job to a script, by BOINC's convention, or to a server.

use std::ffi::OsString;

use muster_hooks::{Invocation, LocalCopy, Purpose, Setback, Stage, time_limit};
use muster_model::{App, workunit_name};
use muster_proto::{AssimilateRequest, Candidate, app_assimilator_service_client::AppAssimilatorServiceClient};
use muster_store::deliveries::Delivery;

use crate::Courier;

impl Courier {
    pub(crate) async fn hand_over(&self, app: &App, delivery: &Delivery) -> muster_store::Result<Result<(), Setback>> {
        let batch = self.batches.get(&self.store, delivery.batch_id).await?;
        let names = Vec::from_iter(batch.settings.outputs.iter().map(|output| output.name.clone()));
        let mut answer = delivery.canonical_result_id.map(|id| Candidate {
            result_id: id.0,
            outputs: vec![Default::default(); names.len()],
            ..Default::default()
        });
        if let Some(answer) = &mut answer {
            self.store.fill_in(&mut [answer]).await?;
        }
        let key = workunit_name(delivery.workunit_id, batch.salt);
        let staged = async {
            let stage = Stage::new()?;
            let answer = match &answer {
                Some(answer) => Some(
                    stage
                        .add(&self.files, &delivery.job, &names, answer)
                        .await?
                        .ok_or(Setback::Fault("its outputs are gone".into()))?,
                ),
                None => None,
            };
            if app.settings.assimilation.script.is_empty() {
                self.to_server(app, delivery, answer, key).await
            } else {
                self.to_script(app, delivery, answer, (&stage, &key)).await
            }
        };
        Ok(staged.await)
    }

    async fn to_server(
        &self,
        app: &App,
        delivery: &Delivery,
        answer: Option<LocalCopy>,
        idempotency_key: String,
    ) -> Result<(), Setback> {
        let request = AssimilateRequest {
            idempotency_key,
            app: app.name.clone(),
            batch_id: delivery.batch_id.0,
            job: delivery.job.clone(),
            failure: delivery.state.failure().map_or("", |(words, _)| words).into(),
            answer: match answer {
                Some(answer) => Some(answer.to_message().await?),
                None => None,
            },
        };
        let (rule, call) = (&app.settings.assimilation, |channel| async {
            AppAssimilatorServiceClient::new(channel).assimilate(request).await
        });
        let taken = self.servers.call(&rule.server, time_limit(rule.timeout_seconds), call).await?;
        taken.map(drop).ok_or(Setback::Fault("the app's server does not implement Assimilate".into()))
    }

    async fn to_script(
        &self,
        app: &App,
        delivery: &Delivery,
        answer: Option<LocalCopy>,
        (stage, key): (&Stage, &str),
    ) -> Result<(), Setback> {
        let rule = &app.settings.assimilation;
        let Invocation { name, keywords } =
            Invocation::parse(&rule.script, Purpose::Assimilate).map_err(Setback::Fault)?;
        let variables = [("MUSTER_IDEMPOTENCY_KEY", key), ("MUSTER_JOB", &delivery.job)];
        let finished = self
            .scripts
            .run(
                name,
                arguments(&keywords, delivery, answer),
                (stage.path(), &variables),
                time_limit(rule.timeout_seconds),
            )
            .await?;
        if finished.status == 0 {
            Ok(())
        } else {
            Err(Setback::Fault(format!("the script {name} ended with status {}: {}", finished.status, finished.remark)))
        }
    }
}

fn arguments(keywords: &[&str], delivery: &Delivery, answer: Option<LocalCopy>) -> Vec<OsString> {
    let Delivery { workunit_id, batch_id, job, state, .. } = delivery;
    let Some(answer) = answer else {
        let mask = state.failure().map_or(0, |(_, mask)| mask);
        return ["--error".into(), mask.to_string(), job.clone(), workunit_id.to_string(), batch_id.to_string()]
            .map(Into::into)
            .into();
    };
    let values = |keyword: &&str| -> Vec<OsString> {
        match *keyword {
            "files" => answer.outputs.iter().map(|(_, path)| path.into()).collect(),
            "files2" => answer.outputs.iter().flat_map(|(name, path)| [path.into(), name.into()]).collect(),
            "wu_id" => vec![workunit_id.to_string().into()],
            "wu_name" => vec![job.into()],
            "result_id" => vec![answer.result_id.to_string().into()],
            "runtime" => vec![format!("{:.6}", answer.seconds).into()],
            _ => vec![batch_id.to_string().into()],
        }
    };
    keywords.iter().flat_map(values).collect()
}

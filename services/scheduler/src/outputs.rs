//! Freezes uploaded outputs: the first whole content to arrive stays for good.

use muster_model::{Digest, OutputName};
use muster_proto::{CheckOutputResponse, FreezeOutcome, ReceivedOutput, received_output::Place};
use muster_store::{Store, outputs::StoredOutput};
use tonic::Status;

pub async fn check(store: &Store, name: &str) -> Result<CheckOutputResponse, Status> {
    let Ok(name) = name.parse() else { return Ok(CheckOutputResponse::default()) };
    let state = store.output_state(name).await?;
    if state.frozen.is_some() {
        store.await_standby().await?;
    }
    Ok(CheckOutputResponse { expected: state.expected, frozen: state.frozen.map(|(digest, _)| digest.into()) })
}

pub async fn freeze(store: &Store, received: Vec<ReceivedOutput>) -> Result<Vec<FreezeOutcome>, Status> {
    let outputs: Option<Vec<_>> = received.into_iter().map(stored_form).collect();
    let outputs = outputs.ok_or_else(|| Status::invalid_argument("an output lacks its name, digest or place"))?;
    let (mut outcomes, mut has_repeats) = (Vec::with_capacity(outputs.len()), false);
    for ((name, output), stored) in outputs.iter().zip(store.freeze_outputs(&outputs).await?) {
        has_repeats |= !stored;
        outcomes.push(if stored {
            FreezeOutcome::Frozen
        } else {
            match store.output_state(*name).await?.frozen {
                None => FreezeOutcome::Unexpected,
                Some((digest, _)) if digest != output.digest => FreezeOutcome::Different,
                Some((_, object)) if object != output.object => FreezeOutcome::Duplicate,
                Some(_) => FreezeOutcome::Frozen,
            }
        });
    }
    if has_repeats {
        store.await_standby().await?;
    }
    Ok(outcomes)
}

fn stored_form(output: ReceivedOutput) -> Option<(OutputName, StoredOutput)> {
    let digest = Digest::try_from(&output.digest?).ok()?;
    let (content, object) = match output.place? {
        Place::Content(content) => (Some(content.into()), None),
        Place::Object(key) => (None, Some(key)),
    };
    Some((output.name.parse().ok()?, StoredOutput { digest, content, object }))
}

//! Tells the next service which rows have become due, without making anyone wait.
//!
//! The rows are already marked in Postgres, so a message that is lost or dropped only waits for that service's sweep.

use std::time::Duration;

use tokio::sync::mpsc;
use tonic::Status;
use tracing::{Instrument, Span};

use crate::Peer;

/// The first message goes at once; under load, those of this long a time go together.
const MIN_INTERVAL: Duration = Duration::from_millis(25);
const MAX_WAITING: usize = 4096;
const MAX_IDS_PER_CALL: usize = 2000;

pub struct Outbox {
    queue: mpsc::Sender<(Vec<i64>, Span)>,
}

impl Outbox {
    pub fn new<F, Fut, Reply>(service: &'static str, peer: Peer, call: F) -> Self
    where
        F: Fn(Peer, Vec<i64>) -> Fut + Send + 'static,
        Fut: Future<Output = Result<Reply, Status>> + Send,
    {
        let (queue, mut waiting) = mpsc::channel::<(Vec<i64>, Span)>(MAX_WAITING);
        tokio::spawn(async move {
            let (mut messages, mut failing) = (Vec::new(), false);
            while waiting.recv_many(&mut messages, MAX_WAITING).await > 0 {
                let rest = tokio::time::sleep(MIN_INTERVAL);
                let span = crate::telemetry::leader(messages.iter().map(|(_, span)| span)).unwrap_or_else(Span::none);
                let mut ids: Vec<i64> = messages.drain(..).flat_map(|(ids, _)| ids).collect();
                ids.sort_unstable();
                ids.dedup();
                for chunk in ids.chunks(MAX_IDS_PER_CALL) {
                    let outcome = call(peer.clone(), chunk.to_vec()).instrument(span.clone()).await.map(drop);
                    match &outcome {
                        Err(status) if !failing => tracing::warn!("cannot reach the {service}: {}", status.message()),
                        Ok(()) if failing => tracing::info!("the {service} answers again"),
                        _ => {}
                    }
                    failing = outcome.is_err();
                    if failing {
                        break;
                    }
                }
                drop(span);
                rest.await;
            }
        });
        Self { queue }
    }

    pub fn post(&self, ids: impl IntoIterator<Item = i64>) {
        let ids: Vec<i64> = ids.into_iter().collect();
        if !ids.is_empty() {
            let _ = self.queue.try_send((ids, Span::current()));
        }
    }
}

//! Lets concurrent callers share one statement or call.
//!
//! A lone caller waits for nobody. Whoever arrives while a group is being handled joins the next, so groups grow
//! with the load. A group that fails is retried an item at a time, so that one bad item fails alone.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::{Code, Status};
use tracing::{Instrument, Span};

/// Callers past this many are turned away: they would only wait until their deadline.
const MAX_WAITING: usize = 4096;
/// How long the next group waits for a slow one before it starts beside it.
const PATIENCE: Duration = Duration::from_millis(20);
const MAX_GROUPS_AT_ONCE: usize = 4;

type Answer<Out> = oneshot::Sender<Result<Out, Status>>;

pub struct Grouper<In, Out> {
    queue: mpsc::Sender<(In, Answer<Out>, Span)>,
}

impl<In: Send + Sync + 'static, Out: Send + 'static> Grouper<In, Out> {
    /// `handle` gives one answer for each item, in order. It must be safe to repeat.
    pub fn new<F, Fut>(max_items: usize, handle: F) -> Self
    where
        F: Fn(Arc<[In]>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<Out>, Status>> + Send,
        In: Clone,
    {
        let (queue, mut waiting) = mpsc::channel::<(In, Answer<Out>, Span)>(MAX_WAITING);
        let (handle, slots) = (Arc::new(handle), Arc::new(Semaphore::new(MAX_GROUPS_AT_ONCE)));
        tokio::spawn(async move {
            let mut group = Vec::new();
            while let Ok(slot) = slots.clone().acquire_owned().await
                && waiting.recv_many(&mut group, max_items).await > 0
            {
                // A caller who gave up may already be trying again, here or at another replica.
                group.retain(|(_, answer, _)| !answer.is_closed());
                let Some(span) = crate::telemetry::leader(group.iter().map(|(.., span)| span)) else { continue };
                let (items, answers): (Vec<_>, Vec<_>) =
                    group.drain(..).map(|(item, answer, _)| (item, answer)).unzip();
                let handle = handle.clone();
                let work = async move {
                    run(&*handle, items.into(), answers).await;
                    drop(slot);
                };
                let _ = tokio::time::timeout(PATIENCE, tokio::spawn(work.instrument(span))).await;
            }
        });
        Self { queue }
    }

    pub async fn submit(&self, item: In) -> Result<Out, Status> {
        let (answer, answered) = oneshot::channel();
        self.queue.try_send((item, answer, Span::current())).map_err(|_| Status::unavailable("overloaded"))?;
        answered.await.map_err(|_| Status::internal("a group was dropped unanswered"))?
    }
}

async fn run<In: Clone, Out, Fut>(handle: &impl Fn(Arc<[In]>) -> Fut, items: Arc<[In]>, answers: Vec<Answer<Out>>)
where
    Fut: Future<Output = Result<Vec<Out>, Status>>,
{
    let outcomes = match handle(items.clone()).await {
        Ok(outs) => outs.into_iter().map(Ok).collect(),
        // An outage is nobody's fault, and trying each item would only add to it.
        Err(status) if items.len() == 1 || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded) => {
            items.iter().map(|_| Err(status.clone())).collect()
        }
        Err(_) => {
            let alone = |item: &In| handle([item.clone()].into());
            let only = |outs: Vec<Out>| outs.into_iter().next().ok_or_else(|| Status::internal("no answer"));
            join_all(items.iter().map(alone)).await.into_iter().map(|outs| outs.and_then(only)).collect::<Vec<_>>()
        }
    };
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        let _ = answer.send(outcome);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[tokio::test]
    async fn callers_share_a_group_and_a_bad_item_fails_alone() {
        let groups = Arc::new(Mutex::new(Vec::new()));
        let seen = groups.clone();
        let doubler = Grouper::new(10, move |items: Arc<[i32]>| {
            seen.lock().unwrap().push(items.to_vec());
            async move {
                match items.contains(&0) {
                    true => Err(Status::internal("zero")),
                    false => Ok(items.iter().map(|item| item * 2).collect()),
                }
            }
        });
        for (items, want) in [([1, 2, 3], [Some(2), Some(4), Some(6)]), ([4, 0, 5], [Some(8), None, Some(10)])] {
            let answers = join_all(items.map(|item| doubler.submit(item))).await;
            assert_eq!(answers.into_iter().map(Result::ok).collect::<Vec<_>>(), want);
        }
        assert_eq!(*groups.lock().unwrap(), [vec![1, 2, 3], vec![4, 0, 5], vec![4], vec![0], vec![5]]);
    }
}

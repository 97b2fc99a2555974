//! The slow loop that catches whatever a lost call left behind.

use std::time::{Duration, Instant};

/// A sweep rests this many times as long as its passes take, so that it stays cheap as the tables grow.
const REST_PER_WORK: u32 = 50;
/// But for no more than this many intervals.
const MAX_INTERVALS: u32 = 10;

/// What one pass of a sweep left.
#[derive(Debug, PartialEq, Eq)]
pub enum Pass {
    Finished,
    /// The pass stopped at its limit, so the next one starts at once.
    More,
}

impl Pass {
    pub fn after(handled: usize, limit: usize) -> Self {
        if handled < limit { Self::Finished } else { Self::More }
    }
}

/// Runs `pass` every `interval` for as long as the process lives. Failure is logged when it begins and ends.
pub fn sweep<S, Fut, E>(job: &'static str, interval: Duration, state: S, pass: impl Fn(S) -> Fut + Send + 'static)
where
    S: Clone + Send + 'static,
    Fut: Future<Output = Result<Pass, E>> + Send,
    E: Into<anyhow::Error>,
{
    tokio::spawn(async move {
        let (mut failing, failures) = (false, crate::metrics::SWEEP_FAILURES.with_label_values(&[job]));
        let mut took_before = Duration::ZERO;
        loop {
            let started = Instant::now();
            let outcome = pass(state.clone()).await.map_err(crate::chain);
            match &outcome {
                Err(error) if !failing => tracing::warn!("cannot {job}: {error}"),
                Ok(_) if failing => tracing::info!("can {job} again"),
                _ => {}
            }
            failing = outcome.is_err();
            failures.inc_by(failing.into());
            if outcome != Ok(Pass::More) {
                // One slow pass may merely have been held up.
                let took = if failing { Duration::ZERO } else { started.elapsed() };
                let usual = took.min(std::mem::replace(&mut took_before, took));
                tokio::time::sleep((usual * REST_PER_WORK).clamp(interval, interval * MAX_INTERVALS)).await;
            }
        }
    });
}

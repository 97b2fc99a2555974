//! The credit service: pays each valid result once, and keeps the totals with the ledger.

use std::time::Duration;

use muster_model::{Credit, ResultId};
use muster_proto::{
    GrantRequest, GrantResponse,
    credit_service_server::{CreditService, CreditServiceServer},
};
use muster_runtime::{Pass, sweep};
use muster_store::Store;
use tonic::{Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_LIMIT: usize = 2000;

pub struct Ledger(Store);

pub fn start(store: Store) -> CreditServiceServer<Ledger> {
    let sweeper = store.clone();
    sweep("grant overdue credit", SWEEP_INTERVAL, move || {
        let store = sweeper.clone();
        async move {
            let overdue = store.overdue_grants(SWEEP_LIMIT).await?;
            pay(&store, &overdue).await.map(|paid| Pass::after(paid, SWEEP_LIMIT))
        }
    });
    CreditServiceServer::new(Ledger(store))
}

#[tonic::async_trait]
impl CreditService for Ledger {
    async fn grant(&self, request: Request<GrantRequest>) -> Result<Response<GrantResponse>, Status> {
        pay(&self.0, &request.into_inner().result_ids.into_iter().map(ResultId).collect::<Vec<_>>()).await?;
        Ok(Response::new(GrantResponse {}))
    }
}

/// Says how many of `results` were owed anything.
async fn pay(store: &Store, results: &[ResultId]) -> muster_store::Result<usize> {
    if results.is_empty() {
        return Ok(0);
    }
    let owed = store.owed(results).await?;
    store.grant(owed.iter().map(|owed| (owed.result_id, for_estimate(owed.fpops))).collect()).await?;
    Ok(owed.len())
}

/// BOINC's unit: a day at 1 GFLOPS earns 200. The submitter's estimate is used, so no claim of a host can raise it.
fn for_estimate(fpops: i64) -> Credit {
    Credit::from_credits(fpops as f64 * 200.0 / 86_400e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gigaflops_day_earns_two_hundred() {
        assert_eq!(for_estimate(86_400_000_000_000).credits(), 200.0);
        assert_eq!(for_estimate(14_400_000_000_000), Credit(33_333_333));
    }
}

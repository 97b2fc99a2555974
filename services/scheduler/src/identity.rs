//! Finds the volunteer and the host record behind a contact.

use muster_model::HostId;
use muster_proto::{ContactRequest, HostInfo};
use muster_store::hosts::{Caller, Claim};
use tonic::Status;

use crate::Scheduler;

impl Scheduler {
    /// Also says whether the client must be told its id, after which it counts its attempts from 0.
    pub(crate) async fn identify(&self, request: &ContactRequest, info: &HostInfo) -> Result<(Caller, bool), Status> {
        let claimed = HostId(request.host_id);
        let mut caller = self.caller(&request.account_key, claimed).await?;
        // A count that steps back means two machines share one state file. Each needs its own record.
        let assigned = caller.host.id == HostId(0) || (0..caller.host.sequence).contains(&request.sequence);
        if assigned {
            // Finding it by CPID gives a host its tasks back after a lost first reply or a detach.
            let id = self.store.find_or_add_host(caller.volunteer, claimed, info).await?;
            caller = self.caller(&request.account_key, id).await?;
            if caller.host.id != id {
                return Err(Status::unavailable("the host's record has gone"));
            }
        }
        if !caller.host.is_described_by(info) {
            self.store.describe_host(caller.host.id, info).await?;
        }
        let proposed = &request.cross_project_id;
        if !caller.is_weak && *proposed != caller.cpid && hex::decode_to_slice(proposed, &mut [0; 16]).is_ok() {
            self.store.adopt_cpid(caller.volunteer, proposed).await?;
            caller.cpid.clone_from(proposed);
        }
        Ok((caller, assigned))
    }

    async fn caller(&self, account_key: &str, host: HostId) -> Result<Caller, Status> {
        let caller = self.identify.submit(Claim { account_key: account_key.to_owned(), host }).await?;
        caller.ok_or_else(|| {
            Status::unauthenticated("The project knows no account with this key. Remove the project and add it again.")
        })
    }
}

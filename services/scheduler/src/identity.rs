//! Finds the volunteer and the host record behind a contact.

use muster_model::{HostDescription, HostId};
use muster_proto::ContactRequest;
use muster_store::hosts::{Caller, Claim, KnownHost};
use tonic::Status;

use crate::Scheduler;

pub struct Identity {
    pub caller: Caller,
    pub host: KnownHost,
    /// The client must be told its id, and will then count its attempts from 0.
    pub assigned: bool,
}

impl Scheduler {
    pub(crate) async fn identify(
        &self,
        request: &ContactRequest,
        description: &HostDescription,
    ) -> Result<Identity, Status> {
        let claimed = HostId(request.host_id);
        let mut caller = self.caller(&request.account_key, claimed).await?;
        // A count that steps back means two machines share one state file. Each needs its own record.
        let (host, assigned) = match caller.host.take().filter(|host| request.sequence >= host.sequence) {
            Some(host) => (host, false),
            None => {
                // Finding it by CPID gives a host its tasks back after a lost first reply or a detach.
                let id = self.store.find_or_add_host(caller.volunteer, claimed, description).await?;
                caller = self.caller(&request.account_key, id).await?;
                let host = caller.host.take();
                (host.ok_or_else(|| Status::unavailable("the host's record has gone"))?, true)
            }
        };
        if host.fingerprint != description.fingerprint() {
            self.store.describe_host(host.id, description).await?;
        }
        Ok(Identity { caller, host, assigned })
    }

    async fn caller(&self, account_key: &str, host: HostId) -> Result<Caller, Status> {
        let caller = self.identify.submit(Claim { account_key: account_key.to_owned(), host }).await?;
        caller.ok_or_else(|| {
            Status::unauthenticated("The project knows no account with this key. Remove the project and add it again.")
        })
    }
}

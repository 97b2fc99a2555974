//! The parts of a reply that are not about tasks: who the host is, and when it is to call again.

use std::time::Duration;

use muster_dispatch::{Applicant, Policy, Refusal, policy::DeadlineCheck};
use muster_model::{Earnings, md5_hex, public_cpid};
use muster_proto::{Account, ContactResponse, Link};
use muster_store::hosts::Caller;

/// For a host that cannot be served until its volunteer has done something.
const LONG_DELAY: Duration = Duration::from_secs(86_400);

/// The least time before the host's next contact.
pub fn delay(policy: &Policy, refusal: Option<&Refusal>, holds_tasks: bool) -> Duration {
    match refusal {
        Some(Refusal::OldClient { .. } | Refusal::NoAnonymous) if !holds_tasks => LONG_DELAY,
        _ => policy.hosts.request_delay.max(policy.hosts.min_work_interval.mul_f64(1.01) + Duration::from_secs(1)),
    }
}

/// The part of a reply that depends on nothing in the request but the host.
pub fn introduce(caller: &Caller, host: &Applicant, now: f64) -> ContactResponse {
    let (credit, recent_credit) = Earnings::shown(caller.earnings, now);
    let (host_credit, host_recent_credit) = Earnings::shown(caller.host.earnings, now);
    let advice = host.advice();
    ContactResponse {
        project_name: host.catalogue.project_name.clone(),
        master_url: host.catalogue.master_url.clone(),
        account: Some(Account {
            id: caller.volunteer.0,
            name: caller.name.clone(),
            credit,
            recent_credit,
            team_id: caller.team.map_or(0, |team| team.0),
            team_name: caller.team_name.clone().unwrap_or_default(),
            cross_project_id: if caller.is_weak { String::new() } else { caller.cpid.clone() },
            email_hash: if caller.is_weak || caller.email.is_empty() {
                String::new()
            } else {
                md5_hex(&[&caller.email])
            },
            public_cpid: public_cpid(&caller.cpid, &caller.email),
            create_time: caller.created_at,
        }),
        links: host
            .rulebook
            .policy
            .site
            .links
            .iter()
            .map(|(name, url)| Link { name: name.clone(), url: url.clone() })
            .collect(),
        host_credit,
        host_recent_credit,
        preferences: host.dossier.preferences.clone(),
        venue: caller.host.venue.clone(),
        send_workload: host.rulebook.policy.deadlines.check == DeadlineCheck::Simulate,
        messages: advice.messages,
        notices: advice.notices,
        unused_processors: advice.unused_processors,
        ..ContactResponse::default()
    }
}

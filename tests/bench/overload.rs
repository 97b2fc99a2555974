//! More contacts than the server can take, at a fixed rate, from hosts that ignore its delays.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    time::{Duration, Instant},
};

use muster_tests::{
    fleet::{Fleet, Shape},
    host::Host,
};

use crate::{Options, load::start, usage::Usage};

const HOSTS: usize = 4000;
const TASKS_PER_CONTACT: usize = 20;
const PHASE: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Tally {
    /// Contacts made and served: first those with no reports, then those with some.
    made: [usize; 2],
    served: [usize; 2],
    acknowledged: usize,
}

async fn contact(mut host: Host, idle: Rc<RefCell<VecDeque<Host>>>, tally: Rc<RefCell<Tally>>) {
    host.tasks.clone().iter().for_each(|task| host.end(task, 0, ""));
    let (reports, is_served) = (host.ended.len(), host.try_contact(TASKS_PER_CONTACT).await.is_ok());
    let mut tally = tally.borrow_mut();
    tally.made[reports.min(1)] += 1;
    tally.served[reports.min(1)] += usize::from(is_served);
    tally.acknowledged += reports - host.ended.len();
    idle.borrow_mut().push_back(host);
}

/// Starts `rate` contacts a second, while no more than `most` are under way. Gives the tally and the seconds.
async fn phase(idle: &Rc<RefCell<VecDeque<Host>>>, rate: f64, most: usize) -> (Tally, f64) {
    let (tally, started, mut begun, mut under_way) = (Rc::default(), Instant::now(), 0, tokio::task::JoinSet::new());
    while started.elapsed() < PHASE {
        while under_way.try_join_next().is_some() {}
        while f64::from(begun) < rate * started.elapsed().as_secs_f64() && under_way.len() < most {
            under_way.spawn_local(contact(idle.borrow_mut().pop_front().unwrap(), idle.clone(), Rc::clone(&tally)));
            begun += 1;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    under_way.join_all().await;
    (tally.take(), started.elapsed().as_secs_f64())
}

pub async fn five_fold(options: &Options) -> String {
    let project = start(options, &[]).await;
    project.add_app("app", &["--optional", "out"]).await;
    project.apply_policy(muster_tests::NO_GROWTH).await;
    project.submit(&["app", "--count", "1000000"]).await;
    let idle = Rc::new(RefCell::new(VecDeque::from(
        Fleet::enrol(project.url(), Shape { hosts: HOSTS, ..Shape::default() }).await.into_hosts(),
    )));
    let phases = async {
        phase(&idle, f64::MAX, 64).await;
        let (peak, seconds) = phase(&idle, f64::MAX, 64).await;
        let (capacity, calm) = (peak.served.iter().sum::<usize>() as f64 / seconds, Usage::now());
        (peak.acknowledged as f64 / seconds, capacity, calm, phase(&idle, 5.0 * capacity, HOSTS).await)
    };
    let (peak, capacity, calm, (tally, seconds)) = tokio::task::LocalSet::new().run_until(phases).await;
    let memory = |usage: Usage| usage.peaks_mb.values().sum::<f64>();
    let (before, after) = (memory(calm), memory(Usage::now()));
    project.finish().await;
    let (useful, served) =
        (tally.acknowledged as f64 / seconds, [0, 1].map(|kind| 100 * tally.served[kind] / tally.made[kind].max(1)));
    format!(
        "peak {peak:.0} reports/s in {capacity:.0} contacts/s; offered {:.1} times that: {useful:.0} reports/s ({:.0} %); served {} % of contacts with reports \
        and {} % of those without; peak memory {before:.0} MB before, {after:.0} MB after",
        tally.made.iter().sum::<usize>() as f64 / PHASE.as_secs_f64() / capacity,
        100.0 * useful / peak,
        served[1],
        served[0]
    )
}

//! Every page of the volunteers' site and the console.

use std::time::{Duration, Instant};

use muster_tests::{project::Project, visitor::Visitor};

const PUBLIC: [&str; 15] = [
    "",
    "status",
    "leaders",
    "leaders?by=total",
    "leaders?of=hosts",
    "leaders?of=hosts&by=total",
    "leaders?of=teams",
    "teams",
    "teams?name=99",
    "team?id=1",
    "join",
    "login",
    "account",
    "preferences",
    "settings",
];
const CONSOLE: [&str; 12] = [
    "",
    "?range=week",
    "queues",
    "batches",
    "batch?id=1",
    "batch?id=1&first=900000",
    "job?batch=1&name=0",
    "hosts",
    "host?id=1",
    "host?id=2",
    "apps",
    "app?name=app",
];
const REQUESTS: usize = 3;

/// The slowest answer for each, which is usually the first.
pub async fn time_each(project: &Project) -> Vec<(String, Duration)> {
    let volunteer = Visitor::join(project, "reader", "Reader", true).await;
    let operator = Visitor::console(project, &project.env["MUSTER_TOKEN"]).await;
    let mut times = Vec::new();
    for (mut visitor, site, pages) in [(volunteer, "", &PUBLIC[..]), (operator, "console/", &CONSOLE[..])] {
        for page in pages {
            let mut slowest = Duration::ZERO;
            for _ in 0..REQUESTS {
                let began = Instant::now();
                visitor.get(page).await.is(200, "</html>");
                slowest = slowest.max(began.elapsed());
            }
            times.push((format!("/{site}{page}"), slowest));
        }
    }
    times
}

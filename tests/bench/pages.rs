//! Every page of a project with a million workunits and 100,000 hosts.

use std::time::Instant;

use muster_tests::{
    NO_GROWTH,
    fleet::{Fleet, Shape},
    host::{Host, Http, md5},
    project::Project,
    until,
    visitor::Visitor,
};

use crate::{Options, takeover::import};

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
    "team?id=7",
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
    "job?batch=1&name=5",
    "hosts",
    "host?id=5",
    "host?id=101001",
    "apps",
    "app?name=app",
];
const REQUESTS: usize = 5;

pub async fn each(options: &Options) -> String {
    let mut project = Project::up(&[]).await;
    import(&mut project, 100_000).await;
    project.add_app("app", &[]).await;
    project.apply_policy(NO_GROWTH).await;
    project.submit(&["app", "--count", "1000000"]).await;
    let mut host = Host::new(&Http::default(), project.url(), &md5(b"1"));
    host.work(200).await;
    for task in host.contact(200).await.tasks.iter().take(100) {
        host.end(task, 1, "an error");
    }
    host.contact(0).await;
    let fleet = Fleet::enrol(project.url(), Shape { connections: options.connections, ..Shape::default() }).await;
    fleet.run(40_000).await;
    project.settled().await;
    until("the export is there", async || host.http.get(&format!("{}stats/tables.xml", project.url())).await.is_ok())
        .await;

    let (mut volunteer, mut times) = (Visitor::at(project.url()), Vec::new());
    volunteer.post("login", &[("email", "1@example.org"), ("password", "password")]).await.leads_to("account");
    for (mut visitor, site, pages) in [
        (volunteer, "", &PUBLIC[..]),
        (Visitor::console(&project, &project.env["MUSTER_TOKEN"]).await, "console/", &CONSOLE[..]),
    ] {
        for page in pages {
            let mut took = Vec::new();
            for _ in 0..REQUESTS {
                let began = Instant::now();
                visitor.get(page).await.is(200, "</html>");
                took.push(began.elapsed());
            }
            took.sort();
            times.push((took[REQUESTS - 1], took[REQUESTS / 2], format!("/{site}{page}")));
        }
    }
    project.finish().await;
    times.sort();
    String::from_iter(
        times
            .iter()
            .rev()
            .map(|(slowest, median, page)| format!("\n    {slowest:>7.1?} at most, {median:>7.1?} as a rule: {page}")),
    )
}

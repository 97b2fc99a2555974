//! `muster up`.

use std::os::unix::fs::PermissionsExt;

use muster_tests::{host::Host, project::Project};
use rustix::process::Signal;

#[tokio::test]
async fn data_addresses_and_tasks_outlive_a_stop_and_a_kill() {
    let mut project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let batch = project.submit(&["app", "--count", "2"]).await.to_string();
    let (account_key, env) = (Host::of(project.url(), "volunteer").await.account_key, project.env.clone());
    assert!(project.refused(&["up", "--dir", "project"]).await.contains("another `muster up`"));

    for signal in [Signal::TERM, Signal::KILL] {
        let mut host = Host::new(&Default::default(), project.url(), &account_key);
        let task = host.take_one().await;
        project.stop_up(signal).await;
        project.start_up(&[]).await;
        assert_eq!(project.env, env);
        host.http = Default::default();
        host.deliver(&task, b"answer").await;
    }
    assert_eq!(project.run(&["batch", "wait", &batch]).await["workunits"]["done"], 2);

    project.stop_up(Signal::INT).await;
    assert!(
        project.refused(&["up", "--dir", "project", "--url", "http://example.org/"]).await.contains("--change-url")
    );
    project.start_up(&[]).await;
    project.finish().await;
}

#[tokio::test]
async fn no_other_user_can_reach_the_data() {
    let project = Project::up(&[]).await;
    let mode = |name: &str| project.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["data", "data/servers", "env", "up.json"].map(|name| mode(&format!("project/{name}"))),
        [0o700, 0o700, 0o600, 0o600]
    );

    // Those folders hold the only way in: neither server has a TCP socket.
    let servers = project.path("project/data/servers");
    assert!(servers.join("redis.sock").exists() && servers.join(".s.PGSQL.5432").exists());
    let settings = project.read("project/data/servers/postgres/postmaster.opts");
    assert!(settings.contains("\"listen_addresses=\""), "{settings}");
    let mut redis =
        redis::Client::open(format!("unix://{}/redis.sock", servers.display())).unwrap().get_connection().unwrap();
    assert_eq!(redis::cmd("CONFIG").arg("GET").arg("port").query::<Vec<String>>(&mut redis).unwrap(), ["port", "0"]);
    project.finish().await;
}

//! Jobs for particular hosts.

use muster_proto::{Job, JobTraits, Target};
use muster_tests::{host::Host, project::Project};

async fn hosts<const N: usize>(project: &Project, accounts: [&str; N]) -> [Host; N] {
    let mut hosts = Vec::new();
    for account in accounts {
        hosts.push_mut(Host::of(project.url(), account).await).contact(0).await;
    }
    hosts.try_into().ok().unwrap()
}

#[tokio::test]
async fn a_targeted_job_never_reaches_another_host() {
    let project = Project::cluster(1).await;
    project.add_app("once", &["--quorum", "1"]).await;
    project.add_app("twice", &[]).await;
    let mut hosts = hosts(&project, ["first", "second", "third", "first"]).await;
    project.say("team add Orion").await;
    project.say("account set 2 --team 1").await;
    project.deny("submit twice --count 1 --target host:1", "`muster app set twice` with `--quorum 1`").await;
    project.deny("submit twice --count 1 --target account:1", "`--distinct host` or").await;
    project.deny("submit twice --count 1 --target team:1", "team:1 has 1").await;
    project.deny("submit once --count 1 --target host:9", "no target").await;
    project.say("account set 3 --team 1").await;

    let aimed = |host_id| Job {
        args: vec!["many".into()],
        traits: Some(JobTraits { target: Some(Target { host_id, ..Default::default() }), ..Default::default() }),
        ..Job::default()
    };
    let idle = Host::of(project.url(), "idle").await.contact(0).await;
    project
        .submit_jobs("once", vec![aimed(muster_tests::host::text(&idle.xml, "hostid").parse().unwrap()); 20_000])
        .await
        .unwrap();
    project.write("jobs.csv", "args,target\nhost,host:4\naccount,Account 1\n");
    project.say("submit once --from jobs.csv").await;
    project.say("submit twice --count 1 --target team:1 -- team{n}").await;
    for (host, want) in hosts.iter_mut().zip(["account", "team0", "team0", "host"]) {
        assert_eq!(host.work(9).await.jobs(), [want]);
        assert!(host.contact(9).await.tasks.is_empty());
    }

    // With the feeder down the cache still offers both to anyone, and only Postgres keeps them from the wrong host.
    let mut project = project;
    let (batch, other) = (
        project.submit(&["once", "--count", "2"]).await,
        project.submit(&["once", "--count", "1", "--", "whole"]).await,
    );
    project.kill(muster::server::Role::Feeder, 0).await;
    project.say(&format!("batch restrict {batch} host:3 --job 0")).await;
    assert_eq!(project.say(&format!("batch restrict {other} host:4")).await["target"], "host:4");
    assert_eq!(hosts[0].work(9).await.jobs(), ["1"]);
    project.start(muster::server::Role::Feeder, 0).await;
    assert_eq!(hosts[3].wait_for_one().await.command_line, "whole 0");
    let task = hosts[2].wait_for_one().await;
    hosts[2].end(&task, 1, "");
    hosts[2].contact(0).await;
    project.deny(&format!("batch wait {batch}"), "1 of 2 jobs failed").await;
    project.finish().await;
}

#[tokio::test]
async fn a_broadcast_runs_once_on_each_matching_host_present_and_future() {
    let project = Project::up(&[]).await;
    project.add_app("survey", &["--input", "in"]).await;
    project.write_inputs("inputs", 1);
    let [mut present, mut outsider] = hosts(&project, ["member", "outsider"]).await;
    project
        .deny(
            &format!("submit survey --from inputs --broadcast --token {}", project.token("user", "submit").await),
            "admin",
        )
        .await;
    let batch = project.submit(&["survey", "--from", "inputs", "--broadcast", "--target", "account:1"]).await;
    let [mut future, mut foreign, mut late] = hosts(&project, ["member"; 3]).await;
    foreign.platform = "windows_x86_64";
    for (host, want) in [(&mut present, 1), (&mut outsider, 0), (&mut future, 1), (&mut foreign, 0)] {
        assert_eq!([host.work(9).await.tasks.len(), host.work(9).await.tasks.len()], [want, 0]);
    }
    project.say(&format!("batch close {batch}")).await;
    assert!(late.contact(9).await.tasks.is_empty());
    let shown = project.say(&format!("batch wait {batch}")).await;
    assert_eq!((&shown["workunits"]["done"], project.settled().await.progress.unwrap().credit), (&2.into(), 0.0));
    project.say(&format!("batch fetch {batch} --out survey")).await;
    assert!(project.path("survey/host-1/out").exists() && project.path("survey/host-3/out").exists());
    project.finish().await;
}

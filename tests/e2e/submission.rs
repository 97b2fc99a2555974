//! Apps and batches as submitters make them.

use muster_proto::Job;
use muster_tests::{host::Host, project::Project};

#[tokio::test]
async fn a_bad_submission_is_refused_whole_and_says_why() {
    let project = Project::cluster(1).await;
    project.add_app("app", &[]).await;
    for (args, why) in [
        (&["nothing", "--count", "1"][..], "no app named \"nothing\""),
        (&["app", "--count", "0"], "at least one job"),
        (&["app", "--count", "1", "--queue", "root"], "no leaf queue \"root\""),
        (&["app", "--from", "missing"], "missing"),
    ] {
        let message = project.refused(&[&["submit"], args].concat()).await;
        assert!(message.contains(why), "{message}");
    }
    let named = |name: String| Job { name, ..Job::default() };
    for (last, why) in [
        (named("7".into()), "two jobs are named \"7\""),
        (named("5999".into()), "two jobs are named \"5999\""),
        (named("../up".into()), "is not allowed"),
        (Job::default(), "job 6000: either every job has a name"),
        (Job { inputs: vec![vec![0; 32].into()], ..named("x".into()) }, "has not been uploaded"),
    ] {
        let jobs = (0..6000).map(|n| named(n.to_string())).chain([last]).collect();
        let status = project.submit_jobs("app", jobs).await.unwrap_err();
        assert!(status.message().contains(why), "{status}");
    }
    let left: i64 =
        sqlx::query_scalar("SELECT count(*) FROM workunit").fetch_one(&mut project.database().await).await.unwrap();
    assert_eq!(left, 0);
    project.finish().await;
}

#[tokio::test]
async fn a_new_version_replaces_the_old_under_the_same_key() {
    let project = Project::up(&[]).await;
    project.write("program", "first");
    let add = ["app", "add", "app", "program"];
    for _ in 0..2 {
        assert_eq!(project.run(&add).await["version"], 1);
    }
    project.submit(&["app", "--count", "2"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    assert_eq!(host.take_one().await.version, "1");

    project.write("program", "second");
    assert!(
        project.refused(&[&add[..], &["--signing-key", "other"]].concat()).await.contains("another code-signing key")
    );
    assert_eq!(project.run(&add).await["version"], 2);
    assert_eq!(host.take_one().await.version, "2");
    project.finish().await;
}

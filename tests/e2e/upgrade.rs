//! Projects that earlier formats stored, and tables that a later release has changed.

use muster::server::Role;
use muster_tests::{host::Host, project::Project, stored, until};

#[tokio::test]
async fn every_stored_project_is_migrated_and_its_work_is_finished() {
    let formats = Vec::from_iter(
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/stored")).unwrap().map(|entry| entry.unwrap().path()),
    );
    assert!(!formats.is_empty());
    for format in formats {
        let mut project = Project::empty();
        project.run(&["restore", format.join("backup").to_str().unwrap(), "--dir", "project"]).await;
        let url = format!("http://{}/", project.address(1, 8400));
        project.start_up(&["--url", &url, "--change-url", "--port", "8400"]).await;
        let then: stored::Witness =
            serde_json::from_slice(&std::fs::read(format.join("witness.json")).unwrap()).unwrap();
        project.say("audit").await;
        let status = project.say("status").await;
        assert_eq!(status["workunits"]["total"], then.workunits);
        assert!(status["credit"]["total"].as_f64().unwrap() >= then.credit);
        project.query("UPDATE token SET expires_at = now() + interval '1 day' RETURNING ''").await;
        assert_eq!(project.run(&["batch", "list", "--token", &then.token]).await[0]["id"], then.open);

        // The same password gives the same account, whose host finishes the tasks that it held.
        let mut holder = Host::of(project.url(), "holder").await;
        assert_eq!(holder.account_key, then.account_key);
        (holder.id, holder.sequence) = (then.host, 100);
        for mut task in then.held {
            task.inputs
                .iter_mut()
                .chain(&mut task.outputs)
                .for_each(|file| file.url = file.url.replace(&then.url, &url));
            holder.compute(&task, &stored::answer(&task)).await.unwrap();
        }
        holder.contact(0).await;
        project.install("take.sh", "#!/bin/sh\nexit 0");
        for line in ["batch close", "batch retry", "batch release"].iter().zip([then.open, then.failed, then.parked]) {
            project.say(&format!("{} {}", line.0, line.1)).await;
        }
        let mut hosts = [Host::of(project.url(), "late").await, Host::of(project.url(), "later").await];
        until("all the work is done", async || {
            for host in &mut hosts {
                stored::work(host, 20).await;
            }
            let progress = project.settled().await.progress.unwrap();
            progress.done + progress.cancelled == progress.total
        })
        .await;
        assert_eq!(project.query("SELECT count(*)::text FROM result JOIN host ON host.id = host_id JOIN volunteer ON volunteer.id = host.volunteer_id
            WHERE name = 'holder' AND verdict <> 'valid'").await, "0");
        assert_eq!(project.settled().await.parked, 0);
        project.say(&format!("batch fetch {} --out answers", then.finished)).await;
        assert_eq!(project.read("answers/large/out").len(), 5000);
        project.finish().await;
    }
}

#[tokio::test]
async fn a_release_runs_on_later_tables_unless_they_say_that_it_cannot() {
    let mut project = Project::cluster(1).await;
    project
        .query("INSERT INTO _sqlx_migrations VALUES (9999, 'a later release', now(), true, '', 0) RETURNING ''")
        .await;
    project.say("migrate").await;
    project.kill(Role::Api, 0).await;
    project.start(Role::Api, 0).await;
    project.say("status").await;

    project.query("UPDATE project SET oldest_reader = 9999 RETURNING ''").await;
    for command in ["migrate".to_owned(), format!("serve credit --grpc-listen {}", project.address(3, 8402))] {
        project.deny(&command, "a later release has migrated the database to format 9999").await;
    }
    project.query("UPDATE project SET oldest_reader = 1 RETURNING ''").await;
    project.finish().await;
}

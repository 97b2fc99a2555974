//! Sticky files and trickles.

use muster_model::Digest;
use muster_proto::WatchDemandRequest;
use muster_tests::{
    host::{Host, text},
    project::Project,
    until,
};

#[tokio::test]
async fn hosts_get_jobs_for_the_files_that_they_have_and_drop_spent_ones() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--input", "data", "--sticky", "data"]).await;
    ["north", "south"].into_iter().for_each(|name| project.write(name, name));
    project.write("jobs.csv", format!("data,args\n{}south,south\nsouth,south\n", "north,north\n".repeat(5000)));
    let batch_id = project.submit(&["app", "--from", "jobs.csv", "--open"]).await;
    let mut lows = project
        .api()
        .await
        .batches()
        .watch_demand(WatchDemandRequest { batch_id, low_water: 1 })
        .await
        .unwrap()
        .into_inner();

    let south = Digest::of(b"south").sha256;
    let extra = format!(
        "<file_info><name>{}</name><nbytes>5</nbytes><status>1</status></file_info><file_info><name>own</name><status>1</status></file_info>",
        hex::encode(south)
    );
    let mut host = Host { extra, ..Host::of(project.url(), "volunteer").await };
    let reply = host.work(3).await;
    assert!(
        reply.jobs() == ["south", "south", "north"]
            && reply.xml.contains("<sticky/>")
            && !reply.xml.contains("delete_file_info")
    );
    assert_eq!(lows.message().await.unwrap().unwrap().exhausted_files, [&south[..]]);

    project.apply_policy("retention: {sticky_files: 1s}").await;
    until("the file is spent", async || text(&host.contact(0).await.xml, "delete_file_info") == hex::encode(south))
        .await;
    project.write("more.csv", "data,args\nsouth,again\n");
    project.say(&format!("batch append {batch_id} --from more.csv")).await;
    let reply = host.contact(0).await;
    assert!(!reply.xml.contains("delete_file_info") && host.take_one().await.command_line == "again");
    project.finish().await;
}

#[tokio::test]
async fn trickles_are_kept_once_from_their_own_task_and_paid_by_the_clock() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--quorum", "1", "--credit", "trickle"]).await;
    let batch = project.submit(&["app", "--count", "1"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;
    project.query("UPDATE result SET sent_at = now() - interval '1 day' RETURNING ''").await;
    let trickle = |time, seconds| {
        format!(
            "<msg_from_host>\n<result_name>{}</result_name>\n<time>{time}</time>\n<variety>runtime</variety>\n<runtime>{seconds}</runtime> & <b\n</msg_from_host>",
            task.name
        )
    };
    Host { extra: trickle(1, 100), ..Host::of(project.url(), "thief").await }.contact(0).await;
    // A day at 3.3 GFLOPS, which is all that a small fleet is believed, earns 660.
    for (extra, want) in
        [(trickle(2, 43_200), 330.0), (trickle(2, 43_200), 330.0), (trickle(3, 999_999) + &trickle(4, 999_999), 660.0)]
    {
        host.extra = extra;
        assert!(host.contact(0).await.xml.contains("<message_ack/>"));
        assert_eq!(project.settled().await.progress.unwrap().credit.round(), want);
    }
    let messages = project.say(&format!("batch messages {batch}")).await;
    assert_eq!(
        (messages.as_array().unwrap().len(), &messages[0]["text"]),
        (3, &"<runtime>43200</runtime> & <b".into())
    );

    project.deny(&format!("batch tell {batch} 0 </trickle_down><hostid>7</hostid>"), "client would act on").await;
    project.say(&format!("batch tell {batch} 0 a<b")).await;
    assert!(
        text(&host.contact(0).await.xml, "trickle_down").ends_with("\na<b")
            && !host.deliver(&task, b"").await.xml.contains("trickle_down")
    );
    assert_eq!(project.settled().await.progress.unwrap().credit.round(), 660.0);
    project.finish().await;
}

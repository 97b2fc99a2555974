//! Capacity queues through the real services.

use futures::future::join_all;
use muster_proto::{AppendJobsRequest, Job};
use muster_tests::{
    NO_GROWTH, eventually,
    host::{Host, Http, Task, blocks, text},
    project::Project,
    until,
};
use serde_json::{Value, json};

const TREE: &str = "
fleet: {cpu: 24}
root:
  queues:
    a: {capacity: 50%, maximum: 50%, queues: {a1: , a2: }}
    b: {capacity: 50%}
";

async fn apply(project: &Project, tree: &str) -> Value {
    project.write("queues.yaml", tree);
    project.run(&["queue", "apply", "queues.yaml"]).await
}

async fn queue(project: &Project, path: &str) -> Value {
    project
        .run(&["queue", "show"])
        .await
        .as_array()
        .unwrap()
        .iter()
        .find(|queue| queue["path"] == path)
        .unwrap()
        .clone()
}

async fn add_apps(project: &Project) {
    project.apply_policy(&format!("{NO_GROWTH}plan_classes: {{pair: {{avg_ncpus: 2}}}}")).await;
    project.add_app("narrow", &["--quorum", "1", "--", "narrow"]).await;
    project.add_app("wide", &["--quorum", "1", "--plan-class", "pair", "--", "wide"]).await;
}

async fn obstacles(project: &Project, batch: i64) -> String {
    project.run(&["explain", "batch", &batch.to_string()]).await["obstacles"].to_string()
}

#[tokio::test]
async fn a_parents_ceiling_refuses_a_wide_task_and_sends_a_narrow_one() {
    let project = Project::cluster(1).await;
    apply(&project, TREE).await;
    add_apps(&project).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    project.submit(&["narrow", "--count", "9", "--queue", "a1"]).await;
    assert_eq!(host.contact(16).await.tasks.len(), 9);
    let wide = project.submit(&["wide", "--count", "2", "--queue", "a2"]).await;
    let reply = host.contact(16).await;
    assert_eq!((reply.tasks.len(), text(&reply.xml, "avg_ncpus")), (1, "2"));
    assert!(host.contact(16).await.xml.contains("at a limit"));
    assert!(
        obstacles(&project, wide)
            .await
            .contains("root.a holds 11 slots (0 of them reserved) of its maximum of 12, and the next task needs 2")
    );

    let used = async || queue(&project, "root.a").await["ledgers"]["cpu"].clone();
    project.submit(&["narrow", "--count", "9", "--queue", "a2"]).await;
    assert_eq!(host.take_one().await.command_line, "narrow 0");
    assert_eq!((&used().await["used"], &used().await["headroom"]), (&json!(12), &json!(0)));
    project.finish().await;
}

#[tokio::test]
async fn room_is_kept_for_a_wide_task_and_the_audit_knows_the_ceiling() {
    let project = Project::cluster(1).await;
    apply(&project, "root: {queues: {default: {maximum: 4 cpu}}}").await;
    add_apps(&project).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    project.submit(&["narrow", "--count", "99"]).await;
    let narrow = host.contact(16).await.tasks;
    project.submit(&["wide", "--count", "1"]).await;
    for (ended, want) in
        [(&narrow[0], &["narrow 4"][..]), (&narrow[1], &[]), (&narrow[2], &["wide 0"]), (&narrow[3], &["narrow 5"])]
    {
        host.compute(ended, b"answer").await.unwrap();
        assert_eq!(Vec::from_iter(host.contact(16).await.tasks.into_iter().map(|task| task.command_line)), want);
    }

    let mut database = project.database().await;
    for (slots, broken) in [(3, json!([6])), (4, json!([]))] {
        let sql =
            "UPDATE project SET queues = jsonb_set(queues, '{root,queues,default,maximum}', to_jsonb($1 || ' cpu')),
            generation = generation + 1, limits_changed_at = now() - interval '1 hour'";
        sqlx::query(sql).bind(slots.to_string()).execute(&mut database).await.unwrap();
        assert_eq!(crate::audit::broken_promises(&project).await, broken);
    }
    project.finish().await;
}

#[tokio::test]
async fn no_ceiling_is_passed_by_four_schedulers_and_two_hundred_hosts() {
    let project = Project::cluster(4).await;
    apply(&project, TREE).await;
    add_apps(&project).await;
    for (app, queue) in [("narrow", "a1"), ("wide", "a2"), ("narrow", "a2")] {
        project.submit(&[app, "--count", "2000", "--queue", queue]).await;
    }
    let key = Http::default().sign_up(project.url(), "volunteer").await;
    let mut hosts = Vec::from_iter((0..200).map(|_| Host::new(&Http::default(), project.url(), &key)));
    let mut redis = redis::Client::open(&*project.env["MUSTER_REDIS_URL"]).unwrap().get_connection().unwrap();
    let (mut sent, mut fullest, mut round) = (0, 0, 0);
    until("many tasks have been through", async || {
        round += 1;
        if round % 3 == 0 {
            redis::cmd("FLUSHALL").exec(&mut redis).unwrap();
        }
        // Hosts report and ask at once, so room opens and closes while the schedulers race for it.
        sent += join_all(hosts.iter_mut().map(|host| host.contact(4)))
            .await
            .iter()
            .map(|reply| reply.tasks.len())
            .sum::<usize>();
        let slots = |task: &Task| if task.command_line.starts_with("wide") { 2 } else { 1 };
        let held: usize = hosts.iter().flat_map(|host| &host.tasks).map(slots).sum();
        assert!(held <= 12, "hosts hold {held} slots");
        fullest = fullest.max(held);
        hosts.iter_mut().for_each(|host| host.tasks.clone().iter().for_each(|task| host.end(task, 203, "")));
        sent > 200
    })
    .await;
    assert_eq!(fullest, 12);
    project.finish().await;
}

#[tokio::test]
async fn work_follows_shares_and_borrowed_work_is_called_back() {
    let project = Project::up(&[]).await;
    apply(&project, "root: {queues: {big: {capacity: 3w}, small: }}").await;
    project.apply_policy(&format!("{NO_GROWTH}deadlines: {{check: never}}")).await;
    project.add_app("long", &["--quorum", "1", "--runtime", "10h", "--", "long"]).await;
    project.add_app("short", &["--quorum", "1", "--", "short"]).await;
    let borrower = project.submit(&["short", "--count", "300", "--queue", "small"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    assert_eq!(host.contact(300).await.tasks.len(), 300);

    project.submit(&["long", "--count", "300", "--queue", "big"]).await;
    let reply = host.contact(0).await.xml;
    let recalled = Vec::from_iter(blocks(&reply, "result_abort_if_not_started").map(|block| text(block, "name")));
    assert!((29..=31).contains(&recalled.len()), "a tenth at a time, not {}", recalled.len());
    host.tasks.clone().iter().filter(|task| recalled.contains(&&*task.name)).for_each(|task| host.end(task, 202, ""));
    host.contact(0).await;
    project.settled().await;
    assert_eq!(project.batch(borrower).await.diagnosis.unwrap().failures, []);

    // 270 hours are out for the small queue, so the big one is owed 810. The same volunteer gets the recalled jobs again.
    let is_long = |task: &Task| task.command_line.starts_with("long");
    until("the recalled jobs are back", async || !host.contact(1).await.tasks.iter().all(is_long)).await;
    let counts = host.tasks.iter().filter(|task| is_long(task)).count();
    assert!((78..=84).contains(&counts), "{counts}");
    project.finish().await;
}

#[tokio::test]
async fn a_small_batch_does_not_wait_behind_another_submitters() {
    let project = Project::up(&[]).await;
    add_apps(&project).await;
    project.submit(&["narrow", "--count", "100000"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    host.contact(10).await;
    project
        .submit(&["narrow", "--count", "200", "--token", &project.token("other", "submit").await, "--", "small"])
        .await;
    assert_eq!(host.take_one().await.command_line, "narrow small 0");
    project.finish().await;
}

#[tokio::test]
async fn admission_access_and_live_changes() {
    let project = Project::up(&[]).await;
    add_apps(&project).await;
    let tree = "mappings: [{who: '@lab', queue: lab}]\nroot: {submit: [], queues: {default: ,
        lab: {submit: ['@lab'], administer: [head], limits: {accept: 2, initialize: 1}}}}";
    project.write("queues.yaml", tree);
    let dry = project.run(&["queue", "apply", "queues.yaml", "--dry-run"]).await;
    assert!(dry["changes"].as_array().unwrap().contains(&json!("+ root.lab")) && dry["applied"] == false, "{dry}");
    assert_eq!(apply(&project, tree).await["changes"], dry["changes"]);
    let (member, head) = (project.token("member", "submit").await, project.token("head", "submit").await);
    let submit = ["submit", "narrow", "--count", "1", "--token", &member];
    assert!(project.refused(&submit).await.contains("you may not submit to root.default"));
    project.run(&["submitter", "set", "member", "--groups", "lab"]).await;
    let (first, second) = (project.run(&submit).await, project.run(&submit).await);
    assert_eq!(json!([first["queue"], first["state"], second["state"]]), json!(["root.lab", "running", "waiting"]));
    assert!(project.refused(&submit).await.contains("the queue would have 3 unfinished batches, and the limit is 2"));
    assert!(
        obstacles(&project, second["id"].as_i64().unwrap()).await.contains("2 started batches, and the limit is 1")
    );

    assert!(project.refused(&["queue", "stop", "lab", "--token", &member]).await.contains("may not administer"));
    project.run(&["queue", "stop", "lab", "--token", &head]).await;
    project.run(&["batch", "show", &first["id"].to_string(), "--token", &head]).await;
    assert!(project.refused(&submit).await.contains("is stopped"));
    for (bad, why) in [
        ("root: {queues: {default: }}", "root.lab: it has unfinished batches"),
        (
            "root: {queues: {default: {capacity: 30%}, lab: {capacity: 60%}}}",
            "root: its children's capacities sum to 90%",
        ),
        ("root: {queues: {lab: {capcity: 1w}}}", "capcity"),
    ] {
        project.write("bad.yaml", bad);
        assert!(project.refused(&["queue", "apply", "bad.yaml"]).await.contains(why), "{why}");
    }
    assert_eq!(
        (apply(&project, tree).await["changes"].clone(), queue(&project, "root.lab").await["state"].clone()),
        (json!([]), json!("draining"))
    );

    let mut host = Host::of(project.url(), "volunteer").await;
    for _ in 0..2 {
        let tasks =
            eventually("a batch runs", async || Some(host.contact(9).await.tasks).filter(|tasks| !tasks.is_empty()))
                .await;
        assert_eq!(tasks.len(), 1);
        host.deliver(&tasks[0], b"answer").await;
    }
    project.settled().await;
    assert_eq!(queue(&project, "root.lab").await["state"], "stopped");
    project.run(&["queue", "start", "lab"]).await;
    project.run(&submit).await;
    project.finish().await;
}

#[tokio::test]
async fn appends_are_refused_until_active_jobs_have_ended() {
    let project = Project::up(&[]).await;
    add_apps(&project).await;
    apply(&project, "root: {queues: {default: {limits: {active_tasks: 3}}}}").await;
    let batch_id = project.submit(&["narrow", "--open"]).await;
    let filling = AppendJobsRequest { batch_id, jobs: vec![Job::default(); 3], request_id: "first".into() };
    for _ in 0..2 {
        project.api().await.batches().append_jobs(filling.clone()).await.unwrap();
    }
    let one_more = ["batch", "append", &batch_id.to_string(), "--count", "1"];
    assert!(project.refused(&one_more).await.contains("the queue would have 4 active jobs, and the limit is 3"));

    let mut host = Host::of(project.url(), "volunteer").await;
    let task = eventually("the batch runs", async || host.contact(1).await.tasks.pop()).await;
    host.deliver(&task, b"answer").await;
    project.settled().await;
    assert_eq!(project.run(&one_more).await["workunits"]["total"], 4);
    project.finish().await;
}

#[tokio::test]
async fn pools_and_gpus_have_ledgers_of_their_own() {
    let project = Project::up(&[]).await;
    let tree = |lends| {
        format!(
            "pools: {{lab: {{lends: {lends}}}}}\nroot: {{queues: {{default: {{maximum: 1 nvidia}}, closed: {{pools: {{}}}}}}}}"
        )
    };
    apply(&project, &tree(false)).await;
    add_apps(&project).await;
    project.add_app("gpu", &["--quorum", "1", "--plan-class", "cuda_fermi", "--", "gpu"]).await;
    assert!(
        project
            .refused(&["submit", "narrow", "--count", "1", "--queue", "closed", "--pool", "lab"])
            .await
            .contains("may not use the pool")
    );
    project.submit(&["narrow", "--count", "2", "--", "anywhere"]).await;
    project.submit(&["narrow", "--count", "2", "--pool", "lab", "--", "lab"]).await;
    project.submit(&["gpu", "--count", "9"]).await;
    let (mut outside, mut inside) = (Host::of(project.url(), "outside").await, Host::of(project.url(), "inside").await);
    project.run(&["account", "set", "2", "--pool", "lab"]).await;
    let sent = |tasks: Vec<Task>| Vec::from_iter(tasks.into_iter().map(|task| task.command_line)).join(", ");
    assert_eq!(sent(outside.contact(1).await.tasks), "narrow anywhere 0");
    assert_eq!(sent(inside.contact(9).await.tasks), "narrow lab 0, narrow lab 1");
    apply(&project, &tree(true)).await;
    assert_eq!(sent(inside.contact(9).await.tasks), "narrow anywhere 1");

    let gpus = "<coprocs><coproc_cuda><count>2</count><req_secs>1</req_secs><req_instances>2</req_instances><major>8</major><drvVersion>53510</drvVersion></coproc_cuda></coprocs><host_info>";
    let reply = outside.http.post(&outside.scheduler, outside.request(0).replace("<host_info>", gpus)).await.unwrap();
    assert_eq!((reply.matches("<result>").count(), text(text(&reply, "coproc"), "type")), (1, "NVIDIA"));
    let ledgers = queue(&project, "root.default").await["ledgers"].clone();
    assert_eq!(["cpu", "nvidia", "lab/cpu"].map(|name| ledgers[name]["used"].clone()), [1, 1, 3]);
    // Each host claims 16 cores, and is believed for 4.
    let want = json!([{"pool": "", "lends": false, "slots": {"cpu": 4, "nvidia": 2}}, {"pool": "lab", "lends": true, "slots": {"cpu": 4}}]);
    until("the fleet is estimated", async || project.run(&["pool", "list"]).await == want).await;
    // More than the janitor reads at once.
    let copies = "INSERT INTO host (volunteer_id, fingerprint, cpid, description)
        SELECT volunteer_id, 0, '', description FROM host, generate_series(1, 2000) WHERE volunteer_id = 2";
    project.execute(copies).await;
    until("all are counted", async || project.run(&["pool", "list"]).await[1]["slots"]["cpu"] == 2001 * 4).await;
    project.finish().await;
}

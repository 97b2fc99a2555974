//! Requests that are garbled, huge, too many or another volunteer's.

use muster::server::Role;
use muster_tests::{
    NO_GROWTH,
    host::{CUDA, File, Host, Http, gpu, md5, text},
    project::Project,
    until,
};
use rustix::process::Signal;

const POISONS: [&[u8]; 13] = [
    b"\0",
    b"a\0b",
    b"\xff\xfe\xc3",
    b"]]>",
    b"</stderr_out>",
    b"]]>\n</stderr_out>\n<x>",
    b"nan",
    b"-nan(ind)",
    b"inf",
    b"-inf",
    b"-1",
    b"1e308",
    b"1e-320",
];

/// What a simulated host otherwise leaves out.
const MORE: &str = "<core_client_major_version>7</core_client_major_version><estimated_delay>0</estimated_delay>\
    <time_stats><on_frac>1</on_frac><active_frac>1</active_frac></time_stats><net_stats><bwdown>1e6</bwdown></net_stats>\
    <working_global_preferences><global_preferences><max_ncpus_pct>100</max_ncpus_pct><work_buf_min_days>1</work_buf_min_days>\
    <ram_max_used_idle_pct>90</ram_max_used_idle_pct><disk_max_used_gb>99</disk_max_used_gb></global_preferences></working_global_preferences>\
    <disk_usage><d_project_share>1e11</d_project_share></disk_usage><user_keywords><yes>1</yes></user_keywords>\
    <file_info><name>kept</name><nbytes>1</nbytes><status>1</status></file_info>\
    <in_progress_results><ip_result><time_remaining>1</time_remaining></ip_result></in_progress_results>";

/// Where the text of each leaf lies, with its name.
fn leaves(xml: &str) -> Vec<(&str, std::ops::Range<usize>)> {
    let leaf = |(close, _)| {
        let name = xml[close + 2..].split('>').next()?;
        let start = xml[..close].rfind(&format!("<{name}>"))? + name.len() + 2;
        (!xml[start..close].contains('<')).then_some((name, start..close))
    };
    let mut found = Vec::from_iter(xml.match_indices("</").filter_map(leaf));
    found.retain(|(name, _)| !["authenticator", "hostid", "unused_preference", "other_results"].contains(name));
    found
}

#[tokio::test]
async fn poison_in_any_field_harms_no_other_result_and_no_other_host() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--optional", "out"]).await;
    project.apply_policy("limits: {daily_quota: 100000, grow_with_valid_results: false}").await;
    project.submit(&["app", "--count", "6000"]).await;
    let (mut host, mut bystander) =
        (Host::of(project.url(), "garbled").await, Host::of(project.url(), "bystander").await);
    host.info = "<domain_name>n</domain_name><os_name>Linux</os_name><os_version>6</os_version><p_model>m</p_model><p_features>sse</p_features><d_total>1e16</d_total>".into();
    let (mut field, mut good) = (0, Vec::new());
    'fields: loop {
        for poison in POISONS {
            while host.tasks.len() < 2 {
                host.wait_for_one().await;
            }
            let (victim, other) = (host.tasks[0].clone(), host.tasks[1].clone());
            host.end(&victim, 0, "text");
            let trickle = format!(
                "<msg_from_host><result_name>{}</result_name><time>1</time><variety>runtime</variety><runtime>1</runtime></msg_from_host>",
                victim.name
            );
            host.extra = format!("{MORE}{}{trickle}", gpu("cuda", 1, CUDA));
            host.tasks.clear();
            let alone = host.request(1);
            let Some((name, place)) = leaves(&alone).get(field).cloned() else { break 'fields };
            host.end(&other, 0, "");
            let ending =
                alone[place.end..].replace("<other_results>", &format!("{}<other_results>", host.ended[&other.name]));
            let request = [&alone.as_bytes()[..place.start], poison, ending.as_bytes()].concat();

            let own = bystander.take_one().await;
            bystander.end(&own, 0, "");
            let (reply, _) = tokio::join!(host.http.post(&host.scheduler, request), bystander.contact(0));
            let reply = reply.unwrap();
            assert!(
                reply.contains(&format!("<result_ack>\n<name>{}", other.name)) && bystander.ended.is_empty(),
                "{poison:?} in {name}: {reply}"
            );
            good.extend([other, own].map(|task| task.name.parse::<muster_model::TaskName>().unwrap().id.0));
            host.ended.clear();
            host.extra.clear();
        }
        field += 1;
    }
    assert!(field > 40, "{field}");
    assert_eq!(project.settled().await.parked, 0);
    let paid = sqlx::query_scalar::<_, i64>(
        "SELECT count(*) FROM ledger WHERE result_id = ANY($1) AND amount BETWEEN 1 AND 1e9",
    )
    .bind(&good);
    assert_eq!(paid.fetch_one(&mut project.database().await).await.unwrap(), good.len() as i64);
    project.finish().await;
}

#[tokio::test]
async fn a_volunteer_can_do_nothing_with_anothers_task() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--input", "in"]).await;
    project.write_inputs("inputs", 2);
    let batch = project.submit(&["app", "--from", "inputs"]).await;
    let (mut owner, mut other) = (Host::of(project.url(), "owner").await, Host::of(project.url(), "other").await);
    let (task, own) = (owner.take_one().await, other.take_one().await);
    project
        .say(&format!(
            "batch tell {batch} {} private",
            project.query("SELECT name FROM workunit WHERE holders = '{1}'").await
        ))
        .await;

    // It knows the task's name and the host's id, and has permits of its own.
    let forged = File { name: task.outputs[0].name.clone(), ..own.outputs[0].clone() };
    let aliased = File { url: format!("{}~{}", own.outputs[0].url, task.outputs[0].name), ..own.outputs[0].clone() };
    for file in [forged, aliased] {
        assert_eq!(text(&file.upload(&other.http, b"forged", 0).await.unwrap(), "status"), "-1");
    }
    let borrowed =
        format!("{}?{}", task.inputs[0].url.split('?').next().unwrap(), own.inputs[0].url.split('?').nth(1).unwrap());
    assert!(other.http.get(&borrowed).await.unwrap_err().to_string().contains("404"));
    other.extra =
        format!("<msg_from_host>\n<result_name>{}</result_name>\n<time>1</time>\nforged\n</msg_from_host>", task.name);
    for is_reporting in [false, true] {
        (other.id, other.sequence) = (owner.id, 99);
        if is_reporting {
            other.end(&task, 1, "forged")
        } else {
            other.tasks.push(task.clone())
        }
        let reply = other.contact(1).await;
        assert!(
            other.id != owner.id && !reply.xml.contains("private") && !reply.xml.contains(&task.workunit),
            "{}",
            reply.xml
        );
    }
    assert_eq!(project.query("SELECT count(*)::text FROM trickle_up").await, "0");
    assert_eq!(project.outcomes(batch).await, ["running", "running"]);
    assert!(owner.contact(0).await.xml.contains("private"));
    owner.deliver(&task, b"answer").await;
    assert_eq!(project.settled().await.progress.unwrap().done, 1);
    project.finish().await;
}

#[tokio::test]
async fn thousands_of_reports_with_long_logs_get_in_over_several_contacts() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--optional", "out"]).await;
    project.apply_policy(NO_GROWTH).await;
    project.submit(&["app", "--count", "2500"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    until("it has them all", async || {
        host.contact(1000).await;
        host.tasks.len() == 2500
    })
    .await;
    for (n, task) in host.tasks.clone().iter().enumerate() {
        host.end(task, 0, &"long line\n".repeat(if n < 700 { 6000 } else { 1 }));
    }
    let mut contacts = 0;
    while !host.ended.is_empty() {
        let (before, reply) = (host.ended.len(), host.contact(1).await);
        assert!(
            host.ended.len() < before && reply.tasks.is_empty() && !reply.xml.contains("result_abort"),
            "{:.2000}",
            reply.xml
        );
        contacts += 1;
    }
    assert_eq!((contacts > 2, project.settled().await.progress.unwrap().done), (true, 2500));
    project.finish().await;
}

#[tokio::test]
async fn log_ins_and_sign_ups_are_limited_for_each_address() {
    let project =
        Project::up(&["--log-ins-per-hour", "3", "--sign-ups-per-hour", "2", "--trusted-proxies", "127.0.0.0/8"]).await;
    let succeeds = async |script: &str, client: u8, name: u8| {
        let url = format!(
            "{}{script}_account.php?email_addr={name}@example.org&passwd_hash={}&user_name=n",
            project.url(),
            md5(b"")
        );
        let reply = Http::default()
            .send(http::Request::get(url).header("x-forwarded-for", format!("192.0.2.{client}")), "")
            .await
            .unwrap();
        let reply = String::from_utf8_lossy(reply.body()).into_owned();
        assert!(
            reply.contains("<authenticator>") || text(&reply, "error_msg").contains("too many attempts"),
            "{reply}"
        );
        reply.contains("<authenticator>")
    };
    for (script, limit) in [("create", 2), ("lookup", 3)] {
        for attempt in 0..=limit {
            assert_eq!(succeeds(script, 1, attempt % 2).await, attempt < limit, "{script} {attempt}");
        }
        assert!(succeeds(script, 2, 9).await);
    }
    // Guesses at one account are limited wherever they come from.
    let mut client = 10;
    while succeeds("lookup", client, 9).await {
        client += 1;
        assert!(client < 50);
    }
    project.finish().await;
}

#[tokio::test]
async fn under_overload_reports_come_before_new_work() {
    let project = Project::cluster_with(1, &[("MUSTER_MAX_REQUESTS", "16")]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "9"]).await;
    let (mut asking, mut waiting) = (Host::of(project.url(), "volunteer").await, Vec::new());
    let mut reporting = [(); 3].map(|()| Host::new(&asking.http, project.url(), &asking.account_key));
    for host in &mut reporting {
        let task = host.take_one().await;
        host.compute(&task, b"answer").await.unwrap();
    }
    project.signal(Role::Scheduler, 0, Signal::STOP);
    for mut host in reporting {
        waiting.push(tokio::spawn(async move { (host.contact(1).await.tasks.len(), host.ended.len()) }));
    }
    until("all three wait", async || project.metrics(Role::Gateway, 0).await.contains("muster_contacts_waiting 3"))
        .await;
    assert!(asking.try_contact(1).await.is_err());
    project.signal(Role::Scheduler, 0, Signal::CONT);
    let mut outcomes = futures::future::try_join_all(waiting).await.unwrap();
    outcomes.sort_unstable();
    assert_eq!(outcomes, [(0, 0), (1, 0), (1, 0)], "each report is taken, and the last brings no work");
    project.finish().await;
}

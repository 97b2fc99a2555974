//! Versions, plan classes, rules and preferences, through the gateway.

use muster_tests::{
    host::{CUDA, Host, blocks, gpu, text},
    project::Project,
    until,
};

async fn host(project: &Project, name: &str, info: &str, extra: &str) -> Host {
    Host { info: info.into(), extra: extra.into(), ..Host::of(project.url(), name).await }
}

async fn ruling(project: &Project, host: &Host, list: &str) -> String {
    project.say(&format!("explain host {}", host.id)).await[list].to_string()
}

#[tokio::test]
async fn an_anonymous_host_gets_only_the_app_that_it_lists() {
    let project = Project::up(&[]).await;
    for app in ["unlisted", "listed"] {
        project.add_app(app, &[]).await;
        project.submit(&[app, "--count", "3"]).await;
    }
    let own = "<app_versions><app_version><app_name>listed</app_name><version_num>77</version_num><platform>mine</platform></app_version></app_versions>";
    let mut host = Host { platform: "anonymous", ..host(&project, "volunteer", "", own).await };
    let reply = host.contact(6).await;
    assert_eq!(Vec::from_iter(reply.tasks.iter().map(|task| (&*task.app, &*task.version))), [("listed", "77"); 3]);
    assert!(!reply.xml.contains("<app_version>") && text(&reply.xml, "platform") == "mine");
    assert!(host.work(1).await.reason().contains("app_info.xml"));
    assert!(
        ruling(&project, &host, "versions").await.contains(r#""subject":"its own version 77 for mine","passed":true"#)
    );
    project.finish().await;
}

#[tokio::test]
async fn only_a_host_with_an_allowed_engine_gets_containers_and_the_others_learn_why() {
    let project = Project::up(&[]).await;
    project.add_app("boxed", &["--plan-class", "docker"]).await;
    project.submit(&["boxed", "--count", "9"]).await;
    let (podman, docker) = (
        "<docker_version>5.4</docker_version><docker_type>2</docker_type>",
        "<docker_version>28</docker_version><docker_type>1</docker_type>",
    );
    let mut hosts = [
        host(&project, "none", "", "").await,
        host(&project, "podman", podman, "").await,
        host(&project, "forbids", docker, "<dont_use_docker/>").await,
    ];
    for (host, (tasks, reason)) in hosts.iter_mut().zip([
        (0, "Waiting jobs need Docker or Podman."),
        (1, ""),
        (0, "Waiting jobs need containers, which this client's settings forbid."),
    ]) {
        let reply = host.contact(1).await;
        assert_eq!((reply.tasks.len(), reply.reason()), (tasks, reason));
        for list in ["versions", "batches"] {
            assert!(
                ruling(&project, host, list).await.contains(&format!(r#""passed":{},"rule":"{reason}"#, tasks == 1))
            );
        }
    }
    let matching = project.say("policy hosts docker").await;
    assert_eq!([0, 1, 2].map(|at| matching[at]["matches"].clone()), [false, true, false]);

    // With variants the version is only a wrapper, and each task carries its own files and usage.
    project.write("Dockerfile", "FROM scratch");
    project.say("app add boxed Dockerfile --variant intel --plan-class docker_mt").await;
    let reply = hosts[1].contact(1).await;
    let (workunit, task) = (text(&reply.xml, "workunit"), &reply.tasks[0]);
    assert_eq!(
        ["sub_appname", "plan_class", "avg_ncpus", "cmdline", "open_name"].map(|tag| text(workunit, tag)),
        ["boxed", "docker_mt", "16", "--nthreads 16", "Dockerfile"]
    );
    assert_eq!((&*task.plan_class, &*hosts[1].http.page(&task.inputs[0].url).await), ("docker", "FROM scratch"));
    project.finish().await;
}

#[tokio::test]
async fn gpu_versions_follow_plan_classes_and_rules_that_change_live() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--plan-class", "opencl_ati_101", "--quorum", "1"]).await;
    project.deny("app add app program --plan-class big_gpu", "\"big_gpu\" is not defined").await;
    project.deny("submit app --count 1 --version 2", "no live version 2").await;
    let batch = project.submit(&["app", "--count", "99", "--label", "format=v1"]).await;
    let opencl = "<peak_flops>2e12</peak_flops><coproc_opencl><opencl_device_version>OpenCL 2.0 AMD-APP</opencl_device_version><global_mem_size>17179869184</global_mem_size></coproc_opencl>";
    let mut amd = host(&project, "amd", "", &gpu("ati", 1, opencl)).await;
    let reply = amd.contact(0).await;
    assert_eq!(
        (&*reply.tasks[0].plan_class, text(text(&reply.xml, "coproc"), "type"), text(&reply.xml, "no_rsc_apps")),
        ("opencl_ati_101", "ATI", "CPU")
    );
    let without = Host::of(project.url(), "plain").await.contact(1).await;
    assert!(
        without.reason().contains("GPU of the type amd") && without.xml.contains("only for GPUs of these types: amd")
    );

    let big_gpu = "plan_classes: {big_gpu: {gpu_type: nvidia, cuda: true, min_gpu_ram_mb: 6144}}\n";
    project.apply_policy(big_gpu).await;
    project.add_app("app", &["--plan-class", "big_gpu"]).await;
    let mut nvidia = host(&project, "nvidia", "", &gpu("cuda", 1, CUDA)).await;
    let reply = nvidia.contact(0).await;
    // The client stops a task after its bound over the speed that it was told, which may rise 250-fold with results.
    let figure = |tag| text(&reply.xml, tag).parse::<f64>().unwrap();
    let (limit, at_one_percent) =
        (figure("rsc_fpops_bound") / (250.0 * figure("flops")), figure("rsc_fpops_est") / 1e10);
    assert!(reply.tasks[0].plan_class == "big_gpu" && at_one_percent < limit, "{at_one_percent} s of {limit}");
    project.write("defaults.yaml", "{}");
    project.deny("policy apply defaults.yaml", "keep the class").await;

    project.apply_policy(&format!("{big_gpu}{}", include_str!("../../docs/examples/rules.yaml"))).await;
    assert!(nvidia.contact(0).await.reason().starts_with("These jobs cannot use a GPU."));
    project.add_app("app", &[]).await;
    assert_eq!(nvidia.take_one().await.plan_class, "");
    project.say(&format!("batch cancel {batch}")).await;
    project.write("saved.yaml", project.say("policy show").await["file"].as_str().unwrap());
    assert_eq!(project.say("policy apply saved.yaml").await["changes"], serde_json::json!([]));
    project.finish().await;
}

#[tokio::test]
async fn copies_keep_to_one_version_or_kind_of_host_until_that_fails_them() {
    let project = Project::up(&[]).await;
    project.add_app("app", &[]).await;
    project.add_app("app", &["--platform", "windows_x86_64"]).await;
    let batch = project.submit(&["app", "--count", "3"]).await;
    let windows = async |name| Host { platform: "windows_x86_64", ..Host::of(project.url(), name).await };
    assert_eq!(Host::of(project.url(), "first").await.work(1).await.jobs(), ["0"]);
    assert_eq!(windows("second").await.work(1).await.jobs(), ["1"]);
    // A newer version takes new jobs, and the older still finishes its own.
    project.write("program", "newer");
    project.say("app add app program --boinc-aware").await;
    let tasks = Host::of(project.url(), "third").await.work(9).await.tasks;
    assert_eq!(
        std::collections::BTreeSet::from_iter(tasks.iter().map(|task| (&*task.command_line, &*task.version))),
        [("0", "1"), ("2", "2")].into()
    );
    assert!(
        project
            .batch(batch)
            .await
            .diagnosis
            .unwrap()
            .obstacles
            .concat()
            .contains("version or hardware of their first copy")
    );
    project.apply_policy("versions: {bond_patience: 1s}").await;
    assert_eq!(Host::of(project.url(), "first").await.wait_for_one().await.command_line, "2");
    assert_eq!(Host::of(project.url(), "third").await.wait_for_one().await.command_line, "1");

    project.write("empty.yaml", "\n");
    project.deny("policy apply empty.yaml", "it is empty").await;
    project.apply_policy("{}").await;
    project.add_app("alike", &["--same-hardware", "coarse"]).await;
    project.submit(&["alike", "--count", "9"]).await;
    for (name, os, want) in [("a", "Linux", "0"), ("b", "FreeBSD", "1"), ("c", "Linux", "0"), ("d", "FreeBSD", "1")] {
        let info = format!("<os_name>{os}</os_name><p_vendor>GenuineIntel</p_vendor>");
        assert_eq!(host(&project, name, &info, "").await.take_one().await.command_line, want);
    }
    project.finish().await;
}

#[tokio::test]
async fn preferences_choose_apps_by_venue_and_reach_the_client() {
    let project = Project::up(&[]).await;
    project.add_app("physics", &["--keywords", "4"]).await;
    project.add_app("biology", &["--keywords", "9"]).await;
    project.add_app("sensor", &["--non-cpu-intensive", "--plan-class", "nci", "--beta-app"]).await;
    for (app, count) in [("physics", "99"), ("biology", "2"), ("sensor", "9")] {
        project.submit(&[app, "--count", count]).await;
    }
    let mut host = Host::of(project.url(), "volunteer").await;
    let mut apps = async |want| Vec::from_iter(host.work(want).await.tasks.into_iter().map(|task| task.app)).join(" ");
    for (command, want, sent) in [
        ("account prefs 1 --yes 9", 1, "biology"),
        ("account prefs 1 --yes --apps biology --other-apps", 2, "biology physics"),
        ("account prefs 1 --other-apps false", 1, ""),
        ("account prefs 1 --venue work --max-tasks 2", 1, ""),
        ("host set 1 --venue work", 9, "physics physics"),
        ("account prefs 1 --venue work --no 4", 9, ""),
    ] {
        project.say(command).await;
        assert_eq!(apps(want).await, sent, "after {command}");
    }
    project.say("team add Orion").await;
    project.deny("account set 1 --team 2", "no team 2").await;
    project.deny("account prefs 1 --values app_file=x", "not allowed").await;
    project.say("account set 1 --team 1 --beta").await;
    project.say("account prefs 1 --venue work --resource-share 50 --refuse nvidia --values colour=<red>").await;
    // It gets one task that takes no core, without asking, and no second.
    let reply = host.contact(0).await;
    assert_eq!(
        ["team_name", "host_venue", "resource_share", "no_rsc", "colour", "app_name"].map(|tag| text(&reply.xml, tag)),
        ["Orion", "work", "50", "NVIDIA", "&lt;red&gt;", "sensor"]
    );
    assert!(reply.xml.contains("<non_cpu_intensive/>") && host.contact(9).await.tasks.is_empty());
    project.finish().await;
}

#[tokio::test]
async fn every_size_stays_on_offer_and_goes_to_hosts_of_its_speed() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--size-classes", "3", "--quorum", "1", "--fixed-credit", "1000"]).await;
    project.deny("submit app --count 1 --size-class 3", "3 size classes").await;
    let rows = String::from_iter((0..30_000).map(|n| {
        if n < 29_990 {
            "0,0\n"
        } else if n < 29_995 {
            "1,1\n"
        } else {
            "2,2\n"
        }
    }));
    project.write("jobs.csv", format!("args,Size class\n{rows}"));
    project.submit(&["app", "--from", "jobs.csv"]).await;
    let lanes = project.say("status --cache").await;
    assert_eq!(
        [0, 1, 2].map(|at| (lanes[at]["size_class"].as_u64().unwrap(), lanes[at]["cached"].as_u64().unwrap())),
        [(0, 2000), (1, 5), (2, 5)]
    );

    let mut hosts = Vec::new();
    for name in ["slow", "middling", "fast", "deleted"] {
        hosts.push_mut(Host::of(project.url(), name).await).work(1).await;
    }
    project.settled().await;
    project.say("account delete 4").await;
    project.query("UPDATE standing SET pace = (20, 1 / (host_id * 1e9), 0) RETURNING ''").await;
    until("the census has ranked them", async || {
        project.query("SELECT round((census #> '{size_bounds,1,0}')::numeric)::text FROM project").await == "2000000000"
    })
    .await;
    until("the scheduler knows", async || hosts[2].work(1).await.jobs() == ["2"]).await;
    assert_eq!([hosts[0].take_one().await.command_line, hosts[1].take_one().await.command_line], ["0", "1"]);
    assert_eq!(blocks(&hosts[2].contact(9).await.xml, "command_line").collect::<String>(), "222200000");
    project.finish().await;
}

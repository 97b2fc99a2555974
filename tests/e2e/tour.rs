//! Every page in Chromium, empty and busy, with markup in every name. `MUSTER_SCREENSHOTS` names a folder for pictures.

use muster_proto::Job;
use muster_tests::{
    host::{Host, Http},
    project::Project,
    visitor::Visitor,
};
use serde_json::json;

use crate::{browser::Browser, python_reads};

const MARKUP: &str = "\"'><img id=evil src=x>&lt;";
const HOST_NAME: &str = "private-machine";
/// Each says whether the busy project's markup shows on it.
const PUBLIC: [(&str, bool); 11] = [
    ("", true),
    ("status", false),
    ("leaders", true),
    ("leaders?of=hosts", true),
    ("leaders?of=teams&by=total", true),
    ("teams", true),
    ("team?id=1", true),
    ("join", true),
    ("login", false),
    ("reset", false),
    ("reset?code=x", false),
];
const OWN: [(&str, bool); 4] = [("account", true), ("preferences", false), ("settings", false), ("teams", true)];
const CONSOLE: [(&str, bool); 10] = [
    ("", false),
    ("queues", false),
    ("batches", true),
    ("batch?id=1", true),
    ("batch?id=2", false),
    ("job?batch=1&name=%22%27%3E%3Cimg+id%3Devil+src%3Dx%3E%26lt%3B", true),
    ("hosts", true),
    ("host?id=1", true),
    ("apps", false),
    ("app?name=folding", false),
];
const FAULTS: &str = "const controls = [...document.querySelectorAll('a, button, summary, select, textarea, input:not([type=hidden])')];
    return [
        document.getElementById('evil') && 'markup has become an element',
        document.documentElement.scrollWidth > innerWidth && 'the page is wider than the screen',
        document.querySelectorAll('h1').length != 1 && 'there is not one heading',
        ...controls.filter(e => !nameOf(e) || e.tabIndex < 0).map(e => 'no name, or out of the reach of Tab: ' + e.outerHTML),
    ].filter(Boolean)";

async fn visit(browser: &Browser, site: &str, pages: &[(&str, bool)], label: &str) {
    let emulate = async |method: &str, params| {
        browser.ask("goog/cdp/execute", json!({"cmd": format!("Emulation.{method}"), "params": params})).await
    };
    for (number, (page, has_markup)) in pages.iter().enumerate() {
        browser.open(&format!("{site}{page}")).await;
        assert!(
            !(label.starts_with("busy") && *has_markup) || browser.text().await.contains(MARKUP),
            "{site}{page}: {}",
            browser.text().await
        );
        for width in [1200, 375] {
            let resize = async |height| {
                emulate(
                    "setDeviceMetricsOverride",
                    json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
                )
                .await
            };
            resize(json!(400)).await;
            assert_eq!(browser.run(FAULTS).await, json!([]), "{site}{page} at {width}");
            let Ok(folder) = std::env::var("MUSTER_SCREENSHOTS") else { continue };
            resize(browser.run("return document.documentElement.scrollHeight").await).await;
            for scheme in ["light", "dark"] {
                emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}))
                    .await;
                std::fs::write(
                    format!("{folder}/{label}-{number:02}-{width}-{scheme}.png"),
                    browser.client.screenshot().await.unwrap(),
                )
                .unwrap();
            }
        }
        let log = browser.ask("se/log", json!({"type": "browser"})).await;
        assert!(log.as_array().unwrap().iter().all(|entry| entry["source"] == "network"), "{site}{page}: {log}");
    }
}

async fn tour(project: &Project, browser: &Browser, state: &str) {
    let console = format!("{}/console/", project.env["MUSTER_API"]);
    browser.ask("goog/cdp/execute", json!({"cmd": "Network.clearBrowserCookies", "params": {}})).await;
    visit(browser, project.url(), &PUBLIC, &format!("{state}-public")).await;
    visit(browser, &console, &[("login", false)], &format!("{state}-door")).await;
    browser.open(&format!("{}login", project.url())).await;
    browser.type_at("Email address", "first@example.org").await;
    browser.type_at("Password", "long enough").await;
    browser.press("Log in", "Add a computer").await;
    visit(browser, project.url(), &OWN, &format!("{state}-own")).await;
    browser.open(project.say("console").await["url"].as_str().unwrap()).await;
    visit(browser, &console, &CONSOLE, &format!("{state}-console")).await;
}

async fn make_busy(project: &Project, first: &mut Visitor) {
    project.apply_policy(&json!({"site": {"description": format!("We fold proteins.\n{MARKUP}"), "terms": format!("Be kind. {MARKUP}")}}).to_string()).await;
    project.run(&["news", "add", MARKUP, &format!("A first result.\n{MARKUP}")]).await;
    project.write("queues.yaml", "root: {queues: {default: {capacity: 60%}, physics: {capacity: 40%, maximum: 80%}}}");
    project.say("queue apply queues.yaml").await;
    project.write("program", "never run");
    project.deny("app add <img> program", "app name").await;
    project.add_app("folding", &[]).await;
    project.add_app("docking", &["--memory", "900GiB"]).await;
    let jobs = (0..20).map(|number| Job {
        name: if number == 0 { MARKUP.into() } else { format!("protein-{number}") },
        ..Job::default()
    });
    project.submit_jobs("folding", jobs.collect()).await.unwrap();
    project.run(&["batch", "set", "1", "--name", MARKUP]).await;
    project
        .submit(&[
            "docking",
            "--count",
            "1200",
            "--name",
            "ligands",
            "--queue",
            "physics",
            "--token",
            &project.token("chemistry", "submit").await,
        ])
        .await;

    first.post("teams", &[("name", MARKUP), ("description", MARKUP)]).await.leads_to("team?id=1");
    let mut keys = vec![first.weak_key().await];
    for (user, is_public) in [("second", true), ("shy", false)] {
        keys.push(Visitor::join(project, user, &format!("{user}@example.org"), is_public).await.weak_key().await);
    }
    let escaped = MARKUP.replace('&', "&amp;").replace('<', "&lt;");
    for (number, key) in keys.iter().enumerate() {
        let mut host = Host::new(&Http::default(), project.url(), key);
        let name = if number == 0 { &escaped } else { HOST_NAME };
        host.info = format!(
            "<domain_name>{name}</domain_name><ip_addr>192.0.2.7</ip_addr><os_name>Linux</os_name><p_model>{escaped}</p_model>"
        );
        for (place, task) in host.contact(14).await.tasks.iter().enumerate().take(11) {
            if (number, place) == (0, 0) {
                host.end(task, 3, &format!("</pre>{MARKUP}"));
            } else {
                host.compute(task, &task.honest_output()).await.unwrap();
            }
        }
        host.contact(0).await;
        project.settled().await;
    }
}

#[tokio::test]
async fn every_page_keeps_text_as_text_fits_a_phone_and_names_its_controls() {
    let project = Project::up(&["--name", "Protein Commons"]).await;
    let (browser, mut first) = (Browser::start(&project).await, Visitor::join(&project, "first", MARKUP, true).await);
    tour(&project, &browser, "empty").await;
    make_busy(&project, &mut first).await;
    let mut stranger = Visitor::at(project.url());
    for (page, _) in PUBLIC.iter().filter(|(_, has_markup)| *has_markup) {
        muster_tests::until("the kept answers are new", async || stranger.get(page).await.text().contains("id=evil"))
            .await;
    }
    tour(&project, &browser, "busy").await;

    let feeds = [
        "notices.php",
        "get_project_config.php",
        "server_status.php?xml=1",
        "team_lookup.php?team_id=1",
        "show_user.php?userid=1",
        "show_user.php?userid=2",
        "show_user.php?userid=3",
    ];
    for page in PUBLIC.map(|(page, _)| page).iter().chain(&feeds) {
        let answer = stranger.get(page).await;
        assert!(
            !["@example.org", HOST_NAME, "192.0.2.7", "shy", "<img id"]
                .iter()
                .any(|secret| answer.text().contains(secret)),
            "{page}: {}",
            answer.text()
        );
        match feeds.contains(page) {
            true => assert_eq!(python_reads("print(xml.fromstring(data).find('.//img'))", answer.0.body()), "None"),
            false => assert!(answer.header("content-security-policy").starts_with("default-src 'none'")),
        }
    }
    // Clients show a notice as HTML.
    assert!(
        !python_reads("print(*xml.fromstring(data).itertext())", stranger.get("notices.php").await.0.body())
            .contains("<img")
    );
    project.finish().await;
}

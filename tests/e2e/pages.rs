//! The volunteers' pages and the console, as people use them.

use muster_proto::BatchState;
use muster_tests::{
    host::Host,
    program,
    project::Project,
    stock::StockClient,
    visitor::{Visitor, encoded},
};

use crate::{browser::Browser, stock_client::drive, unzipped};

/// Has another volunteer fail at the retry of the job that has failed once.
pub async fn fail_once_more(project: &Project) {
    project.settled().await;
    let mut host = Host::of(project.url(), "unlucky").await;
    let task = host.wait_for_one().await;
    host.end(&task, 7, "a < b");
    host.contact(0).await;
}

#[tokio::test]
async fn a_volunteer_joins_chooses_an_app_and_sees_credit() {
    let project = Project::up(&[]).await;
    project.apply_policy("site: {terms: Be kind.}").await;
    for app in ["alpha", "beta"] {
        project.run(&["app", "add", app, program("count-primes").to_str().unwrap(), "--quorum", "1"]).await;
    }
    project.run(&["news", "add", "First light", "The telescope works."]).await;
    let browser = Browser::start(&project).await;
    browser.open(project.url()).await;
    browser.press("Create an account", "Be kind.").await;
    for (field, keys) in
        [("Name", "volunteer"), ("Email address", "v@example.org"), ("Password", "long enough"), ("I accept", " ")]
    {
        browser.type_at(field, keys).await;
    }
    browser.press("Create my account", "None has made contact yet.").await;

    let key = browser.run("return document.getElementById('key').textContent").await;
    let mut client = StockClient::attach_with(&project, "client", key.as_str().unwrap()).await;
    let first = project.submit(&["alpha", "--count", "1"]).await;
    drive("alpha runs", &[&client], async || project.batch(first).await.state() == BatchState::Finished).await;
    browser.sees("Total credit\n8.33").await;

    browser.press("Preferences", "Run these apps").await;
    browser.type_at("alpha", " ").await;
    browser.type_at("Resource share", "25").await;
    browser.press("Save", "Saved.").await;
    let (refused, chosen) =
        (project.submit(&["alpha", "--count", "1"]).await, project.submit(&["beta", "--count", "1"]).await);
    drive("beta runs", &[&client], async || project.batch(chosen).await.state() == BatchState::Finished).await;
    assert_eq!(project.outcomes(refused).await, [""; 0]);
    let status = client.command(&["--get_project_status"]).await.unwrap();
    assert!(status.contains("resource share: 25.0") && status.contains("Your account"), "{status}");
    // The option that keeps the client from calling outside also keeps it from reading feeds.
    Visitor::at(project.url()).get("notices.php").await.is(200, "The telescope works.");
    browser.press("Account", "Total credit\n16.67").await;

    browser.press("Log out", "How to join").await;
    browser.press("Log in", "forgotten").await;
    browser.type_at("Email address", "V@example.org").await;
    browser.type_at("Password", "long enough").await;
    browser.press("Log in", "16.67").await;
    client.stop().await;
    project.finish().await;
}

#[tokio::test]
async fn an_operator_cancels_a_stuck_batch_that_another_submitter_cannot_see() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--memory", "900GiB"]).await;
    let (owner, other) = (project.token("owner", "submit").await, project.token("other", "submit").await);
    let batch = project.submit(&["app", "--count", "3", "--name", "greedy", "--token", &owner]).await;
    assert_eq!(Host::of(project.url(), "volunteer").await.contact(1).await.tasks.len(), 0);
    let (browser, console) = (Browser::start(&project).await, format!("{}/console/", project.env["MUSTER_API"]));

    browser.open(&console).await;
    browser.type_at("Token", &other).await;
    browser.press("Log in", "There are none.").await;
    for page in [format!("batch?id={batch}"), format!("job?batch={batch}&name=0"), format!("outputs?id={batch}")] {
        browser.open(&format!("{console}{page}")).await;
        assert!(browser.text().await.contains("Not found"), "{page}");
    }
    let mut stranger = Visitor::console(&project, &other).await;
    stranger.post(&format!("batch?id={batch}"), &[("action", "cancel")]).await.is(404, "");
    stranger.get("hosts").await.is(403, "admin");
    stranger.get("nothing").await.is(404, "no such page");

    let link = project.say("console").await["url"].as_str().unwrap().to_owned();
    browser.open(&link).await;
    browser.press("Batches", "greedy").await;
    browser.press(&format!("{batch} greedy"), "Why it waits").await;
    let why = browser.run("return document.getElementById('obstacles').innerText").await;
    assert!(why.as_str().unwrap().contains("memory"), "{why}");
    browser.press("Cancel", "for good").await;
    browser.press("Give up", "cancelled").await;
    assert_eq!(project.batch(batch).await.state(), BatchState::Cancelled);
    Visitor::at(&link).get("").await.is(403, "used up");
    project.finish().await;
}

#[tokio::test]
async fn the_consoles_buttons_act_and_other_sites_cannot_press_them() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--max-errors", "1"]).await;
    let (batch, mut host) =
        (project.submit(&["app", "--count", "3"]).await, Host::of(project.url(), "volunteer").await);
    let tasks = host.contact(3).await.tasks;
    host.end(&tasks[1], 1, "");
    host.deliver(&tasks[0], b"answer").await;
    fail_once_more(&project).await;
    project.settled().await;
    let token = project.token("deputy", "admin").await;
    let (mut operator, page) = (Visitor::console(&project, &token).await, format!("batch?id={batch}"));
    assert_eq!(
        unzipped(operator.get(&format!("outputs?id={batch}")).await.0.body()),
        format!("{}/out=answer", tasks[0].command_line)
    );

    for (name, value) in
        [("origin", "http://elsewhere.example"), ("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site")]
    {
        operator.send(operator.form(&page).header(name, value), encoded(&[("action", "cancel")])).await.is(403, "");
    }
    let before = project.batch(batch).await;
    assert_eq!((before.state(), before.progress.unwrap().failed), (BatchState::Running, 1));
    operator.post(&page, &[("action", "extend"), ("hours", "2")]).await.leads_to(&page);
    operator.post(&page, &[("action", "retry")]).await.leads_to(&page);
    let after = project.batch(batch).await;
    assert_eq!(
        (after.deadline.unwrap().seconds - before.deadline.unwrap().seconds, after.progress.unwrap().failed),
        (7200, 0)
    );
    operator.post("queues", &[("queue", &before.queue), ("stopped", "true")]).await.leads_to("queues");
    project.deny("submit app --count 1", "stopped").await;
    operator.get("app?name=app").await.is(200, "66.7&nbsp;%");
    operator
        .post(
            "app?name=app",
            &[("number", "1"), ("platform", host.platform), ("plan_class", ""), ("deprecate", "true")],
        )
        .await
        .leads_to("app?name=app");
    operator.get("app?name=app").await.is(200, "deprecated");
    operator.post("host?id=1", &[("banned", "true")]).await.leads_to("host?id=1");
    operator.get("host?id=1").await.is(200, "Why it gets no work");

    // A session ends with its token, and when it is logged out of.
    let mut copy = operator.clone();
    operator.post("logout", &[]).await.leads_to("login");
    copy.get("batches").await.leads_to("login");
    let mut again = Visitor::console(&project, &token).await;
    project.say("submitter set deputy --disabled").await;
    again.get("batches").await.leads_to("login");
    project.finish().await;
}

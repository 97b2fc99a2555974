//! What a volunteer can do with their account, and what others cannot.

use muster_tests::{
    host::{Host, Http, md5, text},
    project::Project,
    until,
    visitor::{Answer, Visitor, between, encoded},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

const PASSWORD: (&str, &str) = ("password", "long enough");

async fn log_in(project: &Project, email: &str, password: &str) -> Answer {
    Visitor::at(project.url()).post("login", &[("email", email), ("password", password)]).await
}

/// Takes one mail, and gives all that was said.
async fn receive(listener: TcpListener) -> String {
    let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
    let (mut lines, mut said, mut is_in_mail) = (BufReader::new(reader).lines(), String::new(), false);
    writer.write_all(b"220 test\r\n").await.unwrap();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| line != ".") {
        if !is_in_mail {
            writer.write_all(if line == "DATA" { b"354 go\r\n" } else { b"250 ok\r\n" }).await.unwrap();
        }
        is_in_mail |= line == "DATA";
        said += &format!("{line}\n");
    }
    said.replace("=\n", "").replace("=3D", "=")
}

#[tokio::test]
async fn a_password_is_changed_and_reset_by_mail_or_by_the_operators_link() {
    let mut project = Project::empty();
    let smtp = TcpListener::bind(project.address(2, 2525)).await.unwrap();
    project
        .start_up(&[
            "--smtp-url",
            &format!("smtp://{}", smtp.local_addr().unwrap()),
            "--mail-from",
            "project@example.org",
        ])
        .await;
    let mut owner = Visitor::join(&project, "old", "volunteer", false).await;
    let (mut elsewhere, key) = (Visitor::at(project.url()), owner.account_key().await);
    let cookie =
        elsewhere.post("login", &[("email", "old@example.org"), PASSWORD]).await.header("set-cookie").to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    let change = [("new_email", "new@example.org"), ("new_password", "second one")];
    owner
        .send(owner.form("security").header("origin", "http://elsewhere.example"), encoded(&[PASSWORD, change[0]]))
        .await
        .is(403, "");
    owner.post("security", &[("password", "a guess"), change[0]]).await.is(400, "password is wrong");
    owner.post("security", &[PASSWORD, change[0], change[1]]).await.leads_to("settings?saved");
    elsewhere.get("account").await.leads_to("login");
    log_in(&project, "old@example.org", PASSWORD.1).await.is(403, "wrong");
    let looked_up = elsewhere
        .get(&format!(
            "lookup_account.php?email_addr=new@example.org&passwd_hash={}",
            md5(b"second onenew@example.org")
        ))
        .await;
    assert_eq!(text(looked_up.text(), "authenticator"), key);

    for email in ["nobody@example.org", "new@example.org"] {
        elsewhere.post("reset", &[("email", email)]).await.is(200, "on its way");
    }
    let mail = receive(smtp).await;
    assert!(mail.contains("RCPT TO:<new@example.org>"), "{mail}");
    let link = format!("{}\n", project.say("account reset 1").await["url"].as_str().unwrap());
    let code = between(&mail, "reset?code=", "\n");
    elsewhere.post("reset", &[("code", code), ("password", "short")]).await.is(400, "8 characters");
    elsewhere.post("reset", &[("code", code), ("password", "third one")]).await.leads_to("account?saved");
    owner.get("account").await.leads_to("login");
    for used in [code, between(&link, "code=", "\n")] {
        owner.post("reset", &[("code", used), ("password", "another one")]).await.is(400, "expired");
    }
    let link = project.say("account reset 1").await["url"].to_string();
    owner
        .post("reset", &[("code", between(&link, "code=", "\"")), ("password", "fourth one")])
        .await
        .leads_to("account?saved");
    log_in(&project, "new@example.org", "fourth one").await.leads_to("account");

    let weak = owner.weak_key().await;
    owner.post("security", &[("password", "fourth one"), ("replace_keys", "yes")]).await.leads_to("settings?saved");
    for (key, is_good) in [(key, false), (weak, false), (owner.weak_key().await, true)] {
        assert_eq!(Host::new(&Http::default(), project.url(), &key).contact(0).await.xml.contains("<userid>"), is_good);
    }
    project.finish().await;
}

#[tokio::test]
async fn an_account_is_exported_and_then_deleted_with_its_tasks_given_to_others() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "2"]).await;
    let mut owner = Visitor::join(&project, "personal", "personal name", true).await;
    let mut host = Host::new(&Http::default(), project.url(), &owner.account_key().await);
    host.info = "<domain_name>personal-machine</domain_name>".into();
    let tasks = host.contact(2).await.tasks;
    host.deliver(&tasks[0], b"answer").await;
    project.settled().await;
    let export: serde_json::Value = serde_json::from_str(owner.get("export").await.text()).unwrap();
    assert_eq!(
        [&export["account"]["email"], &export["hosts"][0]["description"]["name"], &export["tasks"][0]["verdict"]],
        ["personal@example.org", "personal-machine", "valid"]
    );

    owner.post("security", &[PASSWORD, ("delete", "yes")]).await.leads_to("./");
    assert!(!host.contact(1).await.xml.contains("<userid>"));
    log_in(&project, "personal@example.org", PASSWORD.1).await.is(403, "wrong");
    assert_eq!(Host::of(project.url(), "other").await.wait_for_one().await.workunit, tasks[1].workunit);
    let sql = "SELECT string_agg(tablename, ' ') FROM pg_tables
        WHERE schemaname = 'public' AND query_to_xml('SELECT t::text FROM ' || quote_ident(tablename) || ' t', true, false, '')::text LIKE '%personal%'";
    assert_eq!(project.query(sql).await, "");
    project.finish().await;
}

#[tokio::test]
async fn sign_up_can_need_terms_or_an_invitation_or_be_closed() {
    let project = Project::up(&["--url", "https://example.org/lab/", "--port", "8400"]).await;
    let mut visitor = Visitor::at(&format!("http://{}/lab/", project.address(1, 8400)));
    project.apply_policy("site: {terms: Be kind., sign_up: invitation}").await;
    until("the terms are shown", async || visitor.get("join").await.text().contains("Be kind.")).await;
    let link = project.say("account invite").await["url"].to_string();
    let code = between(&link, "https://example.org/lab/join?code=", "\"");
    let mut join = async |email, code, terms| {
        visitor.post("join", &[("name", "n"), ("email", email), PASSWORD, ("code", code), ("terms", terms)]).await
    };
    join("a@example.org", "", "on").await.is(403, "invitation");
    join("a@example.org", code, "").await.is(400, "accept the terms");
    assert!(join("a@example.org", code, "on").await.leads_to("account").header("set-cookie").contains("Secure"));
    join("b@example.org", code, "on").await.is(403, "invitation");
    project.apply_policy("site: {sign_up: closed}").await;
    join("b@example.org", code, "on").await.is(403, "no new accounts");
    visitor
        .get(&format!("create_account.php?email_addr=b@example.org&user_name=b&passwd_hash={}", md5(b"")))
        .await
        .is(200, "-208");
    project.finish().await;
}

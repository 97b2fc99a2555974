//! Headless Chromium, worked by the keyboard alone.

use std::process::Stdio;

use fantoccini::{
    Client, ClientBuilder,
    actions::{InputSource, KeyAction, KeyActions},
    key::Key,
};
use http::Request;
use hyper_util::client::legacy::connect::HttpConnector;
use muster_tests::{host::Http, project::Project, until, visitor::between};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

const MAX_TABS: usize = 200;
/// What a screen reader would call an element.
pub const NAME_OF: &str = "const nameOf = e => (e.ariaLabel || e.labels?.[0]?.textContent || (e.matches('a, button, summary') ? e.textContent : '')).trim();";

pub struct Browser {
    pub client: Client,
    driver: Child,
    driver_url: String,
}

impl Browser {
    pub async fn start(project: &Project) -> Self {
        let (log, mut command) = (project.path("chromedriver.log"), Command::new("chromedriver"));
        command
            .arg("--port=0")
            .env("HOME", project.path(""))
            .env("TMPDIR", project.path(""))
            .stdout(std::fs::File::create(log).unwrap())
            .stderr(Stdio::null());
        let driver = command.process_group(0).spawn().expect("chromedriver is installed");
        until("chromedriver listens", async || project.read("chromedriver.log").contains("successfully on port")).await;
        let driver_url =
            format!("http://127.0.0.1:{}", between(&project.read("chromedriver.log"), "successfully on port ", "."));
        // No name resolves, and whatever is not on loopback goes to a proxy that is not there.
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            &format!("--proxy-server={}", project.address(1, 1)),
        ];
        let capabilities = [("goog:chromeOptions".into(), json!({"args": args}))].into_iter().collect();
        let client =
            ClientBuilder::new(HttpConnector::new()).capabilities(capabilities).connect(&driver_url).await.unwrap();
        Self { client, driver, driver_url }
    }

    /// A command of Chromium's own driver.
    pub async fn ask(&self, path: &str, body: Value) -> Value {
        let url = format!("{}/session/{}/{path}", self.driver_url, self.client.session_id().await.unwrap().unwrap());
        let answer = Http::default().send(Request::post(url), body.to_string()).await.unwrap();
        assert!(answer.status().is_success(), "{answer:?}");
        serde_json::from_slice::<Value>(answer.body()).unwrap()["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    pub async fn run(&self, script: &str) -> Value {
        self.client.execute(&format!("{NAME_OF} {script}"), Vec::new()).await.unwrap()
    }

    pub async fn text(&self) -> String {
        self.client
            .execute("return document.body.innerText", Vec::new())
            .await
            .ok()
            .and_then(|text| Some(text.as_str()?.to_owned()))
            .unwrap_or_default()
    }

    /// Waits, without reloading, until the page has this text.
    pub async fn sees(&self, text: &str) {
        until(&format!("the page says {text:?}"), async || self.text().await.contains(text)).await;
    }

    pub async fn keys(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.client.perform_actions(strokes.fold(KeyActions::new("keyboard".into()), KeyActions::then)).await.unwrap();
    }

    /// Presses Tab until the control whose name starts so has the focus, and then these keys.
    pub async fn type_at(&self, name: &str, keys: &str) {
        for _ in 0..MAX_TABS {
            self.keys(&Key::Tab).await;
            if self.run("return nameOf(document.activeElement)").await.as_str().unwrap().starts_with(name) {
                return self.keys(keys).await;
            }
        }
        panic!("Tab does not reach {name:?} in: {}", self.text().await);
    }

    /// Follows a link or presses a button, and waits for the page with this text.
    pub async fn press(&self, name: &str, then: &str) {
        self.type_at(name, &Key::Enter).await;
        self.sees(then).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = self.driver.id().and_then(|id| Pid::from_raw(id as i32));
        let _ = group.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    }
}

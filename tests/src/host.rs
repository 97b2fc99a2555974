//! A simulated host: speaks the client's protocol over HTTP, with requests of a real client's size.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use muster_model::Digest;

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Http(Client<HttpConnector, Full<Bytes>>);

impl Default for Http {
    fn default() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(Client::builder(TokioExecutor::new()).build(connector))
    }
}

impl Http {
    pub async fn send(
        &self,
        request: http::request::Builder,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.0.request(request.body(Full::new(body.into()))?).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }

    async fn expect_ok(&self, request: http::request::Builder, body: impl Into<Bytes>) -> anyhow::Result<Bytes> {
        let response = self.send(request, body).await?;
        ensure!(response.status() == 200, "HTTP {}", response.status());
        Ok(response.into_body())
    }

    pub async fn get(&self, url: &str) -> anyhow::Result<Bytes> {
        self.expect_ok(Request::get(url), "").await
    }

    pub async fn page(&self, url: &str) -> String {
        String::from_utf8(self.get(url).await.unwrap().into()).unwrap()
    }

    pub async fn post(&self, url: &str, body: impl Into<Bytes>) -> anyhow::Result<String> {
        Ok(String::from_utf8(self.expect_ok(Request::post(url), body).await?.into())?)
    }

    /// Creates the account `name`, and gives its key.
    pub async fn sign_up(&self, master_url: &str, name: &str) -> String {
        let query = format!("email_addr={name}%40example.org&passwd_hash={}&user_name={name}", md5(name.as_bytes()));
        let reply = self.page(&format!("{master_url}create_account.php?{query}")).await;
        blocks(&reply, "authenticator").next().unwrap_or_else(|| panic!("no account: {reply}")).to_owned()
    }
}

/// The content of each `tag`.
pub fn blocks<'a>(xml: &'a str, tag: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (open, close, mut rest) = (format!("<{tag}>"), format!("</{tag}>"), xml);
    std::iter::from_fn(move || {
        let inside;
        (inside, rest) = rest.split_once(&open)?.1.split_once(&close)?;
        Some(inside.trim())
    })
}

/// The content of the first `tag`, or nothing.
pub fn text<'a>(xml: &'a str, tag: &str) -> &'a str {
    blocks(xml, tag).next().unwrap_or_default()
}

pub fn md5(content: &[u8]) -> String {
    hex::encode(Digest::of(content).md5)
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct File {
    pub name: String,
    pub url: String,
    pub md5: String,
}

#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Task {
    pub name: String,
    pub workunit: String,
    pub command_line: String,
    pub version: String,
    pub app: String,
    pub plan_class: String,
    pub deadline: i64,
    pub inputs: Vec<File>,
    pub outputs: Vec<File>,
}

impl Task {
    /// An output of 1 KiB on which honest hosts agree.
    pub fn honest_output(&self) -> Vec<u8> {
        self.workunit.bytes().cycle().take(1024).collect()
    }
}

impl File {
    /// The head of an upload request for a file with this size and MD5.
    pub fn upload_head(&self, size: usize, md5: &str, offset: usize) -> String {
        format!(
            "<data_server_request>\n<file_upload>\n<file_info>\n<name>{}</name>\n<xml_signature>\n</xml_signature>\n\
             <max_nbytes>1e9</max_nbytes>\n</file_info>\n<nbytes>{size}</nbytes>\n<md5_cksum>{md5}</md5_cksum>\n\
             <offset>{offset}</offset>\n<data>\n",
            self.name
        )
    }

    /// Sends `content` from `offset` on, and gives the reply.
    pub async fn upload(&self, http: &Http, content: &[u8], offset: usize) -> anyhow::Result<String> {
        let head = self.upload_head(content.len(), &md5(content), offset);
        http.post(&self.url, [head.as_bytes(), &content[offset..]].concat()).await
    }
}

pub struct Reply {
    pub xml: String,
    pub tasks: Vec<Task>,
}

impl Reply {
    /// The first message for the volunteer's log.
    pub fn reason(&self) -> &str {
        self.xml
            .split_once("<message priority=\"low\">")
            .and_then(|(_, rest)| rest.split('<').next())
            .unwrap_or_default()
    }

    /// Each task's arguments.
    pub fn jobs(&self) -> Vec<&str> {
        self.tasks.iter().map(|task| &*task.command_line).collect()
    }
}

/// The part of a request for a GPU of this kind (`cuda`, `ati`), which wants `want` tasks.
pub fn gpu(kind: &str, want: usize, fields: &str) -> String {
    format!(
        "<coprocs><coproc_{kind}><count>2</count><req_instances>{want}</req_instances>{fields}</coproc_{kind}></coprocs>"
    )
}

pub const CUDA: &str = "<peak_flops>1e12</peak_flops><cudaVersion>12020</cudaVersion><drvVersion>53510</drvVersion><major>8</major>\
    <totalGlobalMem>8589934592</totalGlobalMem><multiProcessorCount>30</multiProcessorCount>";

#[derive(Clone)]
pub struct Host {
    pub http: Http,
    pub scheduler: String,
    pub account_key: String,
    pub id: i32,
    pub sequence: i32,
    pub cpid: String,
    pub platform: &'static str,
    pub memory_bytes: u64,
    /// More children of `host_info`, which take precedence; and more of the request itself.
    pub info: String,
    pub extra: String,
    pub code_sign_key: String,
    /// Tasks that have not ended.
    pub tasks: Vec<Task>,
    /// Reports, by task, until they are acknowledged.
    pub ended: BTreeMap<String, String>,
}

impl Host {
    pub fn new(http: &Http, master_url: &str, account_key: &str) -> Self {
        Self {
            http: http.clone(),
            scheduler: format!("{master_url}scheduler"),
            account_key: account_key.to_owned(),
            id: 0,
            sequence: 0,
            cpid: hex::encode(rand::random::<[u8; 16]>()),
            platform: if cfg!(target_arch = "x86_64") { "x86_64-pc-linux-gnu" } else { "aarch64-unknown-linux-gnu" },
            memory_bytes: 32 << 30,
            info: String::new(),
            extra: String::new(),
            code_sign_key: String::new(),
            tasks: Vec::new(),
            ended: BTreeMap::new(),
        }
    }

    /// A host of the volunteer `name`, who is signed up if need be.
    pub async fn of(master_url: &str, name: &str) -> Self {
        let http = Http::default();
        Self::new(&http, master_url, &http.sign_up(master_url, name).await)
    }

    pub fn request(&self, want: usize) -> String {
        let Self { account_key, id, sequence, cpid, platform, memory_bytes, code_sign_key, info, extra, .. } = self;
        let mut xml = format!(
            "<scheduler_request>\n<authenticator>{account_key}</authenticator>\n<hostid>{id}</hostid>\n\
             <rpc_seqno>{sequence}</rpc_seqno>\n<cpu_req_secs>{}</cpu_req_secs>\n<cpu_req_instances>{want}</cpu_req_instances>\n\
             <platform_name>{platform}</platform_name>\n<code_sign_key>\n{code_sign_key}\n</code_sign_key>\n\
             <host_info>\n<host_cpid>{cpid}</host_cpid>\n<m_nbytes>{memory_bytes}</m_nbytes>\n<p_ncpus>16</p_ncpus>\n\
             <p_fpops>4000000000.000000</p_fpops>\n<d_free>9e15</d_free>\n{info}</host_info>\n{extra}",
            want.min(1)
        );
        // A real client sends about this much that Muster has no use for.
        xml.push_str(&"    <unused_preference>0.000000</unused_preference>\n".repeat(110));
        xml.extend(self.ended.values().map(String::as_str));
        xml.push_str("<other_results>\n");
        for task in &self.tasks {
            writeln!(xml, "<other_result>\n<name>{}</name>\n<app_version>0</app_version>\n</other_result>", task.name)
                .unwrap();
        }
        xml + "</other_results>\n</scheduler_request>\n"
    }

    /// Reports what has ended, and asks for `want` tasks.
    pub async fn try_contact(&mut self, want: usize) -> anyhow::Result<Reply> {
        let request = self.request(want);
        self.sequence += 1;
        let xml = self.http.post(&self.scheduler, request).await?;
        ensure!(!xml.contains("<project_is_down"), "the project is down");
        if let Ok(id) = text(&xml, "hostid").parse() {
            (self.id, self.sequence) = (id, 0);
        }
        if self.code_sign_key.is_empty() {
            self.code_sign_key = text(&xml, "code_sign_key").to_owned();
        }
        for ack in blocks(&xml, "result_ack") {
            self.ended.remove(text(ack, "name"));
        }
        let tasks = tasks_in(&xml).context("a task lacks its workunit or a file")?;
        self.tasks.extend(tasks.iter().cloned());
        Ok(Reply { xml, tasks })
    }

    pub async fn contact(&mut self, want: usize) -> Reply {
        self.try_contact(want).await.unwrap()
    }

    /// Asks until a task comes.
    pub async fn wait_for_one(&mut self) -> Task {
        crate::eventually("a task comes", async || self.contact(1).await.tasks.pop()).await
    }

    /// Asks for one task, which must come.
    pub async fn take_one(&mut self) -> Task {
        let mut reply = self.contact(1).await;
        assert_eq!(reply.tasks.len(), 1, "{}", reply.xml);
        reply.tasks.remove(0)
    }

    /// Downloads a task's inputs, uploads `output` as each of its outputs, and readies its report.
    pub async fn compute(&mut self, task: &Task, output: &[u8]) -> anyhow::Result<()> {
        for input in &task.inputs {
            ensure!(md5(&self.http.get(&input.url).await?) == input.md5, "an input has the wrong MD5");
        }
        for file in &task.outputs {
            let reply = file.upload(&self.http, output, 0).await?;
            ensure!(
                text(&reply, "status") == "0",
                "an upload has status {}: {}",
                text(&reply, "status"),
                text(&reply, "message")
            );
        }
        self.end(task, 0, "done: a < b & c");
        Ok(())
    }

    /// Asks for `want` tasks, and computes and reports all that it holds.
    pub async fn work(&mut self, want: usize) -> Reply {
        let reply = self.contact(want).await;
        for task in self.tasks.clone() {
            self.compute(&task, &task.honest_output()).await.unwrap();
        }
        self.contact(0).await;
        reply
    }

    /// Computes a task and reports it.
    pub async fn deliver(&mut self, task: &Task, output: &[u8]) -> Reply {
        self.compute(task, output).await.unwrap();
        self.contact(0).await
    }

    /// Readies a task's report.
    pub fn end(&mut self, task: &Task, exit_status: i32, stderr: &str) {
        let (name, state) = (&task.name, if exit_status == 0 { 5 } else { 3 });
        let report = format!(
            "<result>\n<name>{name}</name>\n<final_cpu_time>2.400000</final_cpu_time>\n\
             <final_elapsed_time>2.500000</final_elapsed_time>\n<exit_status>{exit_status}</exit_status>\n<state>{state}</state>\n\
             <stderr_out>\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n<stderr_txt>\n{stderr}\n</stderr_txt>\n]]>\n\
             </stderr_out>\n</result>\n"
        );
        self.tasks.retain(|held| held.name != task.name);
        self.ended.insert(name.clone(), report);
    }
}

fn tasks_in(reply: &str) -> Option<Vec<Task>> {
    let by_name = |tag| blocks(reply, tag).map(|block| (text(block, "name"), block)).collect::<BTreeMap<_, _>>();
    let (infos, workunits) = (by_name("file_info"), by_name("workunit"));
    let files = |owner: &str, url: &str| {
        let file = |name: &str| {
            let info = infos.get(name)?;
            let url = blocks(info, url).chain(blocks(info, "url")).next().unwrap_or_default();
            Some(File { name: name.into(), url: url.into(), md5: text(info, "md5_cksum").into() })
        };
        blocks(owner, "file_name").map(file).collect::<Option<Vec<_>>>()
    };
    let task = |result| {
        let workunit = workunits.get(text(result, "wu_name"))?;
        Some(Task {
            name: text(result, "name").into(),
            workunit: text(result, "wu_name").into(),
            command_line: text(workunit, "command_line").into(),
            version: text(result, "version_num").into(),
            app: text(workunit, "app_name").into(),
            plan_class: text(result, "plan_class").into(),
            deadline: text(result, "report_deadline").parse().ok()?,
            inputs: files(workunit, "download_url")?,
            outputs: files(result, "upload_url")?,
        })
    };
    blocks(reply, "result").map(task).collect()
}

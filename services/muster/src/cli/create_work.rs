//! `muster create-work`: the flags of BOINC's `create_work`, with its templates and its staged files.
//!
//! A work generator calls it for a few jobs at a time. Those of one day with the same settings share an open batch.

use std::{
    io::BufRead,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use muster_boinc::{command_line, template::Template};
use muster_import::with_file;
use muster_model::{Digest, md5_hex};
use muster_proto::*;
use prost::Message;
use serde_json::json;

use super::{
    Api, LocalFile, Options, mask,
    output::{Limit, list},
    upload_missing,
};

const JOBS_PER_APPEND: usize = 5000;
const USUAL_FANOUT: u32 = 1024;

#[derive(clap::Args)]
pub struct Words {
    /// As for create_work. See `muster create-work --help`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<String>,
}

/// Submits jobs with the flags of BOINC's create_work
#[derive(Parser)]
#[command(name = "muster create-work", rename_all = "snake_case", no_binary_name = true, args_override_self = true)]
struct Flags {
    #[arg(long)]
    appname: String,
    /// The project's directory, with templates/ and download/
    #[arg(long, env = "BOINC_PROJECT_DIR", default_value = ".")]
    config_dir: PathBuf,
    /// [default: templates/APP_in, or else the app's settings]
    #[arg(long)]
    wu_template: Option<PathBuf>,
    /// [default: templates/APP_out, or else the app's settings]
    #[arg(long)]
    result_template: Option<PathBuf>,
    /// Jobs with other numbers go to other batches
    #[arg(long, default_value_t = 0)]
    batch: u64,
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    #[arg(long, default_value_t = 0)]
    app_version_num: u32,
    #[arg(long)]
    rsc_fpops_est: Option<f64>,
    /// Has no effect: a task's time limit follows from its estimate and its deadline
    #[arg(long)]
    rsc_fpops_bound: Option<f64>,
    #[arg(long)]
    rsc_memory_bound: Option<f64>,
    #[arg(long)]
    rsc_disk_bound: Option<f64>,
    #[arg(long)]
    delay_bound: Option<f64>,
    #[arg(long)]
    min_quorum: Option<u16>,
    #[arg(long)]
    target_nresults: Option<u16>,
    #[arg(long)]
    max_error_results: Option<u16>,
    #[arg(long)]
    max_total_results: Option<u16>,
    #[arg(long)]
    max_success_results: Option<u16>,
    #[arg(long)]
    size_class: Option<u32>,
    /// For an app with fixed credit
    #[arg(long)]
    credit: Option<f64>,
    /// Ids, separated by spaces
    #[arg(long, value_delimiter = ' ')]
    keywords: Vec<u32>,
    /// Read a job from each line: its files, and --wu_name, --command_line or a target
    #[arg(long)]
    stdin: bool,
    /// Has no effect
    #[arg(long = "d", value_name = "LEVEL")]
    debug: Option<u8>,
    /// Has no effect
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    job: Line,
}

/// What may differ from job to job.
#[derive(Clone, Parser)]
#[command(name = "a line", rename_all = "snake_case", no_binary_name = true)]
struct Line {
    #[arg(long)]
    wu_name: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    command_line: Option<String>,
    #[arg(long)]
    target_host: Option<i32>,
    #[arg(long)]
    target_user: Option<i32>,
    #[arg(long)]
    target_team: Option<i32>,
    /// Staged files, by their physical names
    files: Vec<String>,
}

/// create_work also takes its flags with one dash.
fn with_two_dashes(mut words: Vec<String>) -> Vec<String> {
    for at in 0..words.len() {
        let is_value = at > 0 && words[at - 1] == "--command_line";
        if !is_value
            && words[at].strip_prefix('-').is_some_and(|name| name.starts_with(char::is_alphabetic) && name != "h")
        {
            words[at].insert(0, '-');
        }
    }
    words
}

struct Generator {
    api: Api,
    flags: Flags,
    template: Template,
    downloads: PathBuf,
    fanout: u32,
    files: quick_cache::sync::Cache<String, LocalFile>,
}

impl Words {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let flags = Flags::parse_from(with_two_dashes(self.words));
        let (downloads, fanout) = flags.staging()?;
        let generator = Generator {
            template: flags.template()?,
            api: options.connect().await?,
            flags,
            downloads,
            fanout,
            files: quick_cache::sync::Cache::new(10_000),
        };
        let series = format!("{}_{:012x}", generator.flags.appname, rand::random::<u64>() >> 16);
        let mut jobs = 0;
        let mut batch = 0;
        let mut lines: Box<dyn Iterator<Item = anyhow::Result<Line>>> = match generator.flags.stdin {
            true => Box::new(stdin_lines()),
            false => Box::new([Ok(generator.flags.job.clone())].into_iter()),
        };
        loop {
            let name = |number| match &generator.flags.job.wu_name {
                Some(stem) => format!("{stem}_{number}"),
                None => format!("{series}_{number}"),
            };
            let named = |(line, number): (anyhow::Result<Line>, _)| {
                line.map(|line| Line { wu_name: line.wu_name.or_else(|| Some(name(number))), ..line })
            };
            let stretch =
                lines.by_ref().take(JOBS_PER_APPEND).zip(jobs..).map(named).collect::<anyhow::Result<Vec<_>>>();
            let added = async {
                let stretch = stretch?;
                anyhow::Ok((stretch.len(), if stretch.is_empty() { batch } else { generator.append(&stretch).await? }))
            };
            let count;
            (count, batch) =
                added.await.with_context(|| format!("{jobs} jobs are submitted, and the next cannot be"))?;
            if count == 0 {
                break;
            }
            jobs += count;
        }
        let name = generator.flags.job.wu_name.clone().unwrap_or(format!("{series}_0"));
        options.output().show(json!({"batch": batch, "jobs": jobs}), || {
            if generator.flags.stdin {
                format!("{jobs} jobs are in batch {batch}")
            } else {
                format!("workunit name: {name}")
            }
        })
    }
}

fn stdin_lines() -> impl Iterator<Item = anyhow::Result<Line>> {
    let mut parser = <Line as clap::CommandFactory>::command();
    std::io::stdin()
        .lock()
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
        .map(move |(line, number)| {
            let found = parser
                .try_get_matches_from_mut(with_two_dashes(command_line::split(line?.trim_start_matches('\u{feff}'))));
            let line = found.and_then(|found| clap::FromArgMatches::from_arg_matches(&found));
            line.map_err(|why| {
                anyhow::anyhow!(
                    "line {number}: {}",
                    why.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
                )
            })
        })
}

impl Flags {
    /// The folder of staged files, and how many folders it has.
    fn staging(&self) -> anyhow::Result<(PathBuf, u32)> {
        let (config, usual) = (self.config_dir.join("config.xml"), self.config_dir.join("download"));
        if !config.exists() {
            return Ok((usual, USUAL_FANOUT));
        }
        with_file(&config, |file| {
            let options = file.inside("boinc").inside("config");
            let folder =
                Some(PathBuf::from(options.text_of("download_dir"))).filter(|folder| folder.is_dir()).unwrap_or(usual);
            Ok((folder, options.child("uldl_dir_fanout").map_or(Ok(USUAL_FANOUT), |fanout| fanout.whole())?.max(1)))
        })
    }

    /// As in BOINC, what a template says takes precedence over the flags.
    fn template(&self) -> anyhow::Result<Template> {
        let mut template = Template::default();
        let count = |count: Option<u16>| count.map(f64::from);
        for (name, value) in [
            ("rsc_fpops_est", self.rsc_fpops_est),
            ("rsc_memory_bound", self.rsc_memory_bound),
            ("rsc_disk_bound", self.rsc_disk_bound),
            ("delay_bound", self.delay_bound),
            ("min_quorum", count(self.min_quorum)),
            ("target_nresults", count(self.target_nresults)),
            ("max_error_results", count(self.max_error_results)),
            ("max_total_results", count(self.max_total_results)),
            ("max_success_results", count(self.max_success_results)),
        ] {
            value.map(|value| template.set(name, || Ok(value))).transpose()?;
        }
        let path = |given: &Option<PathBuf>, ending| match given {
            Some(path) => Some(self.config_dir.join(path)),
            None => {
                Some(self.config_dir.join(format!("templates/{}_{ending}", self.appname))).filter(|path| path.exists())
            }
        };
        path(&self.wu_template, "in").map(|path| with_file(&path, |file| template.read_input(file))).transpose()?;
        path(&self.result_template, "out")
            .map(|path| with_file(&path, |file| template.read_output(file)))
            .transpose()?;
        Ok(template)
    }
}

impl Generator {
    fn staged(&self, name: &String) -> anyhow::Result<LocalFile> {
        self.files.get_or_insert_with(name, || {
            let folder = format!("{:x}", u32::from_str_radix(&md5_hex(&[name])[1..8], 16)? % self.fanout);
            let places = [self.downloads.join(folder).join(name), self.downloads.join(name), Path::new(name).into()];
            let Some(path) = places.iter().find(|path| path.is_file()) else {
                bail!("{name} is not staged: there is no {}", places[0].display())
            };
            LocalFile::measure(path.clone())
        })
    }

    /// The physical name of each input.
    fn inputs(&self, line: &Line) -> Vec<String> {
        let mut names = line.files.clone();
        self.template.add_constants(&mut names, |name| name);
        names
    }

    /// Gives the batch.
    async fn append(&self, lines: &[Line]) -> anyhow::Result<i64> {
        let (flags, mut template, mut files, mut jobs) = (&self.flags, self.template.clone(), Vec::new(), Vec::new());
        ensure!(
            lines.len() == 1 || !template.app.inputs.contains(&String::new()),
            "with --stdin, each of the template's inputs needs an <open_name>"
        );
        template.name_inputs(|position| self.inputs(&lines[0]).get(position).cloned().unwrap_or_default());
        for line in lines {
            let own = self.inputs(line).iter().map(|name| self.staged(name)).collect::<anyhow::Result<Vec<_>>>()?;
            let usual = &flags.job;
            let target = Target {
                host_id: line.target_host.or(usual.target_host).unwrap_or(0),
                volunteer_id: line.target_user.or(usual.target_user).unwrap_or(0),
                team_id: line.target_team.or(usual.target_team).unwrap_or(0),
            };
            let traits = JobTraits {
                target: Some(target).filter(|target| *target != Target::default()),
                size_class: template.size_class.or(flags.size_class),
                keywords: flags.keywords.clone(),
                credit: flags.credit,
                ..Default::default()
            };
            let args = command_line::split(
                line.command_line.as_ref().or(usual.command_line.as_ref()).map_or("", String::as_str),
            );
            jobs.push(Job {
                name: line.wu_name.clone().unwrap_or_default(),
                args,
                inputs: own.iter().map(LocalFile::sha256).collect(),
                resources: None,
                traits: Some(traits),
            });
            files.extend(own);
        }
        upload_missing(&self.api, &files).await?;
        let batch_id = self.open_batch(&template).await?;
        self.api.batches().append_jobs(AppendJobsRequest { batch_id, jobs, request_id: String::new() }).await?;
        Ok(batch_id)
    }

    /// Today's batch for these settings. Making it closes those from before yesterday, so that they can finish.
    async fn open_batch(&self, template: &Template) -> anyhow::Result<i64> {
        let (api, Flags { appname, batch, priority, app_version_num, .. }) = (&self.api, &self.flags);
        let mut header = BatchHeader {
            app: appname.clone(),
            name: format!("create-work {batch}"),
            priority: *priority,
            version: *app_version_num,
            open: true,
            settings: Some(template.app.clone()),
            settings_mask: Some(template.mask()),
            ..Default::default()
        };
        let today = muster_runtime::unix_time() as i64 / 86_400;
        let settings = hex::encode(Digest::of(&header.encode_to_vec()).md5);
        for attempt in 0.. {
            header.idempotency_key = format!("create-work {settings} {today} {attempt}");
            let first = SubmitBatchRequest { header: Some(header.clone()), jobs: Vec::new(), last: true };
            let SubmitBatchResponse { batch: Some(found @ Batch { open: true, .. }), repeated } =
                api.batches().submit_batch(tokio_stream::iter([first])).await?.into_inner()
            else {
                continue;
            };
            let others = if repeated {
                Vec::new()
            } else {
                list!(api.batches(), list_batches, ListBatchesRequest, batches, Limit { limit: usize::MAX })
            };
            for old in others.into_iter().filter(|old| {
                old.open
                    && old.name.starts_with("create-work ")
                    && old.owner == found.owner
                    && old.create_time.unwrap_or_default().seconds / 86_400 < today - 1
            }) {
                api.batches()
                    .update_batch(UpdateBatchRequest {
                        batch: Some(Batch { open: false, ..old }),
                        update_mask: mask([("open", true)]),
                    })
                    .await?;
            }
            return Ok(found.id);
        }
        unreachable!("some attempt makes a new batch")
    }
}

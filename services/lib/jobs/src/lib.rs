//! Where a batch's jobs come from: a count, a folder, CSV or JSON Lines. Each is read as a stream.

mod columns;
mod folder;
mod json_lines;
mod table;
#[cfg(test)]
mod tests;
pub mod units;

use std::{
    fs::File,
    io::{BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use columns::Columns;
use muster_proto::{JobTraits, Resources};

/// A header must lie within this much of the start.
const PREVIEW_BYTES: u64 = 64 << 10;
const MAX_ROW_BYTES: usize = 1 << 20;

#[derive(Clone, clap::Args)]
#[command(group = clap::ArgGroup::new("source"))]
pub struct Source {
    /// Make this many jobs. Each gets its number, from 0, as its last argument, unless ARGS place it
    #[arg(long, group = "source", value_name = "N")]
    count: Option<u64>,
    /// Make a job of each entry of a folder, or each row of a CSV or JSON Lines file ("-" is standard input)
    #[arg(long, group = "source", value_name = "PATH")]
    from: Option<PathBuf>,
    /// A label for every job, for the operator's rules to read
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = named_value)]
    labels: Vec<(String, String)>,
    /// The size class of every job, from 0
    #[arg(long, value_name = "N")]
    size_class: Option<u32>,
    /// The kinds of science of every job, by BOINC's keyword ids
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    keywords: Vec<u32>,
    /// Arguments for every job. In braces, n, name or a column's heading stands for the job's own value, as in {name}
    #[arg(last = true)]
    args: Vec<String>,
}

/// A job whose inputs are still paths.
#[derive(Debug, Default, PartialEq)]
pub struct Draft {
    pub name: String,
    pub args: Vec<String>,
    pub inputs: Vec<PathBuf>,
    pub resources: Option<Resources>,
    pub traits: JobTraits,
}

pub type Drafts<'a> = Box<dyn Iterator<Item = anyhow::Result<Draft>> + 'a>;

impl Source {
    pub fn is_given(&self) -> bool {
        self.count.is_some() || self.from.is_some()
    }

    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// `inputs` are the app's, and `first` is the number of the first job.
    pub fn drafts<'a>(&'a self, inputs: &'a [String], first: u64) -> anyhow::Result<Drafts<'a>> {
        let traits = JobTraits {
            size_class: self.size_class,
            labels: self.labels.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect(),
            keywords: self.keywords.clone(),
            ..JobTraits::default()
        };
        let columns = |folder: &Path| Columns::new(inputs, &self.args, folder, first).with_traits(traits.clone());
        let Some(path) = &self.from else { return columns(Path::new("")).counted(self.count.unwrap_or(0)) };
        let open = || {
            if path.is_dir() {
                folder::drafts(path, columns(path))
            } else if path == Path::new("-") {
                rows(std::io::stdin(), columns(Path::new("")))
            } else {
                rows(File::open(path)?, columns(path.parent().unwrap_or(path)))
            }
        };
        let place = || path.display().to_string();
        Ok(Box::new(open().with_context(place)?.map(move |draft| draft.with_context(place))))
    }
}

pub fn named_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected NAME=VALUE")
}

fn rows<'a>(bytes: impl Read + 'a, columns: Columns<'a>) -> anyhow::Result<Drafts<'a>> {
    let (mut text, mut preview) = (decoded(bytes), Vec::new());
    text.by_ref().take(PREVIEW_BYTES).read_to_end(&mut preview)?;
    let whole = BufReader::new(Cursor::new(preview.clone()).chain(text));
    match preview.trim_ascii_start() {
        [b'{', ..] => Ok(json_lines::drafts(whole, columns)),
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            anyhow::bail!("this is one JSON array: give one object a line, as `jq -c '.[]'` prints")
        }
        [b'P', b'K', 3, 4, ..] => anyhow::bail!("this is a workbook or an archive: save the sheet as \"CSV UTF-8\""),
        _ => table::drafts(&preview, whole, columns),
    }
}

/// The jobs in a CSV or JSON Lines text, for an app with no inputs.
pub fn read_rows<'a>(bytes: impl Read + 'a, args: &'a [String]) -> anyhow::Result<Drafts<'a>> {
    rows(bytes, Columns::new(&[], args, Path::new(""), 0))
}

/// Without its byte-order mark, and in UTF-8 if that mark says UTF-16.
fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(|file| std::io::read_to_string(decoded(file)));
    text.with_context(|| format!("cannot read {}", path.display()))
}

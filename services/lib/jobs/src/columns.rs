//! What the columns of a row mean, and the job that a row makes.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};

use muster_proto::JobTraits;

use super::{Draft, Drafts};
use crate::units::resources;

#[derive(Debug, Clone, PartialEq)]
pub enum Column {
    Name,
    /// Split into words at white space outside quotes.
    Args,
    /// One argument, exactly.
    Arg(u32),
    /// By its position among the app's.
    Input(usize),
    Memory,
    Disk,
    Runtime,
    SizeClass,
    Target,
    Keywords,
    Credit,
    Label(String),
    /// Used only where the common arguments name it.
    Value(String),
}

/// A cell, or for [`Column::Args`] arguments that are already apart.
pub enum Cell {
    Text(String),
    List(Vec<String>),
}

enum Part {
    Text(String),
    /// As it was written, and as a key.
    Placeholder(String, String),
}

pub struct Columns<'a> {
    pub inputs: &'a [String],
    /// The arguments that all jobs get.
    template: Vec<Vec<Part>>,
    /// Where relative paths start.
    folder: PathBuf,
    next_number: u64,
    /// Those of a job whose row gives none.
    traits: JobTraits,
}

/// A heading without regard to case, spaces, '_' and '-'.
fn key(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_' || c == '-', "")
}

fn parts(mut argument: &str) -> Vec<Part> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = argument.split_once('}') {
        match before.rsplit_once('{') {
            Some((text, name)) => {
                parts.extend([Part::Text(text.into()), Part::Placeholder(format!("{{{name}}}"), key(name))])
            }
            None => parts.push(Part::Text(format!("{before}}}"))),
        }
        argument = rest;
    }
    parts.push(Part::Text(argument.into()));
    parts
}

impl<'a> Columns<'a> {
    pub fn new(inputs: &'a [String], template: &[String], folder: &Path, first: u64) -> Self {
        Self {
            inputs,
            template: template.iter().map(|argument| parts(argument)).collect(),
            folder: folder.into(),
            next_number: first,
            traits: JobTraits::default(),
        }
    }

    pub fn with_traits(self, traits: JobTraits) -> Self {
        Self { traits, ..self }
    }

    fn is_named_in_template(&self, wanted: &str) -> bool {
        self.template.iter().flatten().any(|part| matches!(part, Part::Placeholder(_, key) if key == wanted))
    }

    pub fn meaning(&self, heading: &str) -> Option<Column> {
        let key = key(heading);
        let input = self.inputs.iter().position(|input| input == heading.trim());
        if let Some(position) = input.or_else(|| self.inputs.iter().position(|input| self::key(input) == key)) {
            return Some(Column::Input(position));
        }
        Some(match &*key {
            "" => return None,
            "name" | "job" | "jobname" => Column::Name,
            _ if self.is_named_in_template(&key) => Column::Value(key),
            "args" | "arguments" => Column::Args,
            "arg" => Column::Arg(0),
            "input" if self.inputs.len() == 1 => Column::Input(0),
            "memory" => Column::Memory,
            "disk" => Column::Disk,
            "runtime" => Column::Runtime,
            "sizeclass" => Column::SizeClass,
            "target" => Column::Target,
            "keywords" => Column::Keywords,
            "credit" => Column::Credit,
            _ if key.starts_with("label.") => Column::Label(heading.split_once('.')?.1.trim().to_lowercase()),
            _ => Column::Arg(key.strip_prefix("arg")?.parse().ok()?),
        })
    }

    /// The meaning of each heading. A column that would be ignored is an error, since it may be a misspelling.
    pub fn meanings<'h>(&self, headings: impl IntoIterator<Item = &'h str>) -> anyhow::Result<Vec<Column>> {
        let mut columns = Vec::new();
        for heading in headings {
            let column = self.meaning(heading).ok_or_else(|| self.unknown(heading))?;
            ensure!(!columns.contains(&column), "the column {heading:?} is there twice");
            columns.push(column);
        }
        match self.inputs.iter().enumerate().find(|(position, _)| !columns.contains(&Column::Input(*position))) {
            Some((_, input)) => bail!("there is no column for the app's input {input:?}"),
            None => Ok(columns),
        }
    }

    pub fn unknown(&self, heading: &str) -> anyhow::Error {
        let heading = String::from_iter(heading.trim().chars().take(60));
        let inputs = String::from_iter(self.inputs.iter().map(|input| format!("{input}, ")));
        anyhow!(
            "the column {heading:?} means nothing here. Columns are name, {inputs}args, arg1, arg2 and so on, memory, \
             disk, runtime, size_class, target, keywords, credit and label.NAME. To pass another to the program, end \
             the command with: -- '{{{heading}}}'"
        )
    }

    pub fn counted(mut self, count: u64) -> anyhow::Result<Drafts<'a>> {
        ensure!(
            count == 0 || self.inputs.is_empty(),
            "the app reads {:?}, so its jobs must come --from a folder or a file",
            self.inputs
        );
        if !self.is_named_in_template("n") && !self.is_named_in_template("name") {
            self.template.push(parts("{n}"));
        }
        Ok(Box::new((0..count).map(move |_| self.draft([]))))
    }

    pub fn draft<'c>(&mut self, cells: impl IntoIterator<Item = (&'c Column, Cell)>) -> anyhow::Result<Draft> {
        let mut draft =
            Draft { inputs: vec![PathBuf::new(); self.inputs.len()], traits: self.traits.clone(), ..Draft::default() };
        let (mut words, mut singles, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (mut runtime, mut memory, mut disk) = (None, None, None);
        for (column, cell) in cells {
            let text = match (column, cell) {
                (_, Cell::Text(text)) => text,
                (Column::Args, Cell::List(list)) => {
                    words = list;
                    continue;
                }
                (Column::Keywords, Cell::List(list)) => list.join(" "),
                (_, Cell::List(_)) => bail!("only args and keywords may be a list"),
            };
            let trimmed = text.trim();
            match column {
                Column::Name => {
                    muster_model::check_job_name(trimmed)?;
                    draft.name = trimmed.into();
                }
                Column::Args => {
                    words =
                        split(&text).with_context(|| format!("the args {text:?} have a quote that is not closed"))?
                }
                Column::Arg(position) => singles.push((*position, text)),
                Column::Value(key) => values.push((&**key, text)),
                Column::Input(position) => {
                    let path = self.folder.join(trimmed);
                    ensure!(!trimmed.is_empty(), "the input {:?} has no path", self.inputs[*position]);
                    ensure!(path.is_file(), "the input {:?} is not a file: {}", self.inputs[*position], path.display());
                    draft.inputs[*position] = path;
                }
                _ if trimmed.is_empty() => {}
                Column::Memory => memory = Some(trimmed.parse().map_err(|why| anyhow!("memory: {why}"))?),
                Column::Disk => disk = Some(trimmed.parse().map_err(|why| anyhow!("disk: {why}"))?),
                Column::Runtime => runtime = Some(trimmed.parse().map_err(|why| anyhow!("runtime: {why}"))?),
                Column::SizeClass => draft.traits.size_class = Some(number(trimmed, "size_class")?),
                Column::Target => {
                    draft.traits.target =
                        Some(trimmed.parse::<muster_model::Target>().map_err(|why| anyhow!(why))?.into())
                }
                Column::Credit => draft.traits.credit = Some(number(trimmed, "credit")?),
                Column::Label(name) => drop(draft.traits.labels.insert(name.clone(), trimmed.into())),
                Column::Keywords => {
                    for word in trimmed.split([' ', ',', ';']).filter(|word| !word.is_empty()) {
                        draft.traits.keywords.push(number(word, "keywords")?);
                    }
                }
            }
        }
        // An empty cell keeps its place, unless only empty ones follow.
        singles.sort();
        singles.truncate(singles.iter().rposition(|(_, text)| !text.is_empty()).map_or(0, |last| last + 1));

        let number = self.next_number.to_string();
        self.next_number += 1;
        let name = if draft.name.is_empty() { number.clone() } else { draft.name.clone() };
        values.extend([("n", number), ("name", name)]);
        let fill = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            // Braces that name nothing are the program's own, as in an awk script.
            Part::Placeholder(written, key) => {
                values.iter().find(|(has, _)| has == key).map_or(written, |(_, value)| value).clone()
            }
        };
        let common = self.template.iter().map(|parts| parts.iter().map(fill).collect());
        draft.args = common.chain(words).chain(singles.into_iter().map(|(_, text)| text)).collect();
        draft.resources = Some(resources(runtime, memory, disk)).filter(|given| *given != Default::default());
        Ok(draft)
    }
}

fn number<T: std::str::FromStr>(text: &str, column: &str) -> anyhow::Result<T> {
    text.parse().ok().with_context(|| format!("{column}: {text:?} is not a plain number"))
}

/// Splits at white space, outside quotes of either kind. Unlike in a shell, '\', '#' and '$' are ordinary characters.
fn split(text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in text.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '"' || c == '\'' => (quote, _) = (Some(c), word.get_or_insert_default()),
            None if c.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

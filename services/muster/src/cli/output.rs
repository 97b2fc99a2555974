//! What commands print. Standard output carries a command's result alone; progress and warnings go to standard error.

use std::io::Write;

use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Output {
    pub(super) json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Limit {
    /// The most to list
    #[arg(long, default_value_t = 1000)]
    pub limit: usize,
}

/// Follows a list call from page to page, up to a [`Limit`].
macro_rules! list {
    ($client:expr, $method:ident, $request:ident $({ $($field:ident),* })?, $items:ident, $limit:expr) => {{
        let (mut items, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = $request { page_size: 1000, page_token, $($($field: $field.clone()),*)? };
            let page = $client.$method(request).await?.into_inner();
            items.extend(page.$items);
            page_token = page.next_page_token;
            if items.len() > $limit.limit {
                eprintln!("Only the first {} are listed: see --limit.", $limit.limit);
                items.truncate($limit.limit);
                break items;
            } else if page_token.is_empty() {
                break items;
            }
        }
    }};
}
pub(super) use list;

impl Output {
    pub fn show(self, json: Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", if self.json { json.to_string() } else { inert(&text()) })?)
    }

    /// What a file has changed, or would. `json` has whatever stands behind the `notes`.
    pub fn applied(
        self,
        mut json: Value,
        changes: Vec<String>,
        notes: Vec<String>,
        applied: bool,
    ) -> anyhow::Result<()> {
        (json["applied"], json["changes"]) = (applied.into(), changes.clone().into());
        let verdict = if changes.is_empty() {
            "Nothing differs."
        } else if applied {
            "Applied."
        } else {
            "Nothing is applied."
        };
        self.show(json, || [changes, notes, vec![verdict.into()]].concat().join("\n"))
    }

    /// One object, as a table of one row.
    pub fn row(self, row: Value) -> anyhow::Result<()> {
        self.show(row.clone(), || table(&[row]))
    }

    /// Objects with the same keys.
    pub fn table(self, rows: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let rows = Vec::from_iter(rows);
        let text = if self.json { String::new() } else { table(&rows) };
        self.show(rows.into(), || text)
    }
}

/// Hosts write much of what is shown, and must not be able to steer a terminal.
pub fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

pub fn table(rows: &[Value]) -> String {
    fn cell(value: &Value) -> String {
        match value {
            Value::String(text) => text.replace(['\n', '\t'], " "),
            Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
            Value::Null => "-".into(),
            Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
            other => other.to_string(),
        }
    }
    let objects = || rows.iter().filter_map(Value::as_object);
    let Some(first) = objects().next() else { return "None.".into() };
    let mut lines = vec![Vec::from_iter(first.keys().map(|key| key.to_uppercase()))];
    lines.extend(objects().map(|row| row.values().map(cell).collect()));
    let widths =
        Vec::from_iter((0..first.len()).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)));
    let pad = |line: &Vec<String>| {
        String::from_iter(line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    Vec::from_iter(lines.iter().map(|line| pad(line).trim_end().to_owned())).join("\n")
}

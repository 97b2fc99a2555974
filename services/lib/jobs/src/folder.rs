//! A job for each file of a folder, or for each folder in it that holds the app's inputs under their names.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};

use super::{
    Drafts,
    columns::{Cell, Column, Columns},
};

/// What file managers leave behind.
const LITTER: [&str; 3] = ["Thumbs.db", "desktop.ini", "__MACOSX"];

pub fn drafts<'a>(folder: &'a Path, mut columns: Columns<'a>) -> anyhow::Result<Drafts<'a>> {
    let inputs = columns.inputs;
    ensure!(!inputs.is_empty(), "the app reads no input: give it one with `muster app set APP --input NAME`");
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let name = entry?.file_name().into_string().map_err(|name| anyhow!("the name {name:?} is not UTF-8"))?;
        if !name.starts_with('.') && !LITTER.contains(&&*name) {
            names.push(name);
        }
    }
    names.sort_unstable();
    let meanings = Vec::from_iter((0..inputs.len()).map(Column::Input).chain([Column::Name]));
    Ok(Box::new(names.into_iter().map(move |name| {
        let paths = if folder.join(&name).is_dir() {
            inputs.iter().map(|input| format!("./{name}/{input}")).collect()
        } else {
            ensure!(
                inputs.len() == 1,
                "{name} is a file, but the app reads {inputs:?}: give each job a folder with those in it"
            );
            vec![format!("./{name}")]
        };
        columns
            .draft(meanings.iter().zip(paths.into_iter().chain([name.clone()]).map(Cell::Text)))
            .with_context(|| name.clone())
    })))
}

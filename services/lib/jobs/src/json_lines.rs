//! A job for each line that holds a JSON object. Its keys are the columns.

use std::{
    collections::BTreeMap,
    io::{BufRead, Read},
};

use anyhow::{Context, anyhow, bail};
use serde_json::value::RawValue;

use super::{
    Draft, Drafts, MAX_ROW_BYTES,
    columns::{Cell, Columns},
};

/// Values stay as they were written, so that 1.10 and 1e3 reach the program so.
type Object<'a> = BTreeMap<String, &'a RawValue>;

pub fn drafts<'a>(mut text: impl BufRead + 'a, mut columns: Columns<'a>) -> Drafts<'a> {
    let (mut number, mut line) = (0, Vec::new());
    Box::new(std::iter::from_fn(move || {
        loop {
            number += 1;
            line.clear();
            let made = match text.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(MAX_ROW_BYTES) => Err(anyhow!("it is longer than 1 MiB")),
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => draft(&line, &mut columns),
                Err(error) => Err(error.into()),
            };
            return Some(made.with_context(|| format!("line {number}")));
        }
    }))
}

fn draft(line: &[u8], columns: &mut Columns) -> anyhow::Result<Draft> {
    let not_json = |error: serde_json::Error| {
        anyhow!("this is not one whole JSON object in UTF-8 (see column {})", error.column())
    };
    let mut object: Object = serde_json::from_slice(line).map_err(not_json)?;
    if columns.meaning("inputs").is_none()
        && let Some(inputs) = object.remove("inputs")
    {
        object.extend(
            serde_json::from_str::<Object>(inputs.get()).ok().context("inputs must be an object of names and paths")?,
        );
    }
    object.retain(|_, value| value.get() != "null");
    let meanings = columns.meanings(object.keys().map(String::as_str))?;
    let cell = |(key, value): (&String, &&RawValue)| {
        let cell = match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(items) => items.into_iter().map(scalar).collect::<Result<_, _>>().map(Cell::List),
            Err(_) => scalar(value).map(Cell::Text),
        };
        cell.with_context(|| key.clone())
    };
    columns.draft(meanings.iter().zip(object.iter().map(cell).collect::<Result<Vec<_>, _>>()?))
}

fn scalar(value: &RawValue) -> anyhow::Result<String> {
    match value.get().as_bytes()[0] {
        b'"' => Ok(serde_json::from_str(value.get())?),
        b'[' | b'{' | b'n' => bail!("expected text or a number"),
        _ => Ok(value.get().to_owned()),
    }
}

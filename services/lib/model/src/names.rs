//! Names: those that clients see, and those that users choose.
//!
//! A wire name is an id and a random part. The id finds the row with no index on names. The random part keeps a
//! name from being guessed, and from being used again after a restore rolls the ids back.

use std::{fmt, str::FromStr};

use crate::{ResultId, WorkunitId};

/// The text is not a name that Muster gave out.
#[derive(Debug, PartialEq, Eq)]
pub struct ForeignName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::FromRow)]
pub struct TaskName {
    pub id: ResultId,
    pub nonce: i64,
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "r{}_{:016x}", self.id, self.nonce)
    }
}

impl FromStr for TaskName {
    type Err = ForeignName;

    fn from_str(text: &str) -> Result<Self, ForeignName> {
        let (id, nonce) = text.strip_prefix('r').and_then(|rest| rest.split_once('_')).ok_or(ForeignName)?;
        let nonce = u64::from_str_radix(nonce, 16).map_err(|_| ForeignName)?;
        Ok(Self { id: ResultId(id.parse().map_err(|_| ForeignName)?), nonce: nonce.cast_signed() })
    }
}

/// One output of one task, by its position among the app's outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutputName {
    pub task: TaskName,
    pub position: i16,
}

impl FromStr for OutputName {
    type Err = ForeignName;

    fn from_str(text: &str) -> Result<Self, ForeignName> {
        let (task, position) = text.rsplit_once('_').ok_or(ForeignName)?;
        Ok(Self { task: task.parse()?, position: position.parse().map_err(|_| ForeignName)? })
    }
}

/// The name of a workunit on the wire. `salt` is its batch's random part.
pub fn workunit_name(id: WorkunitId, salt: i64) -> String {
    format!("w{id}_{salt:016x}")
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} {name:?} is not allowed: {rule}")]
pub struct BadName {
    what: &'static str,
    name: String,
    rule: &'static str,
}

impl BadName {
    fn unless(allowed: bool, what: &'static str, name: &str, rule: &'static str) -> Result<(), Self> {
        if allowed { Ok(()) } else { Err(Self { what, name: name.chars().take(80).collect(), rule }) }
    }
}

/// Checks a name that a client will store: it writes these to its state file unescaped.
pub fn check_plain_name(what: &'static str, name: &str) -> Result<(), BadName> {
    let allowed = (1..=64).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && !name.contains("..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    BadName::unless(
        allowed,
        what,
        name,
        "use 1 to 64 letters, digits, '.', '_' or '-', starting with neither '.' nor '-'",
    )
}

/// Checks the name of a file in a task's working directory, which may lie in a folder there.
pub fn check_file_name(name: &str) -> Result<(), BadName> {
    BadName::unless(name.len() <= 200, "file name", name, "use at most 200 bytes")?;
    name.split('/')
        .try_for_each(|part| check_plain_name("file name", part))
        .map_err(|why| BadName { name: name.chars().take(80).collect(), ..why })
}

/// A name as it may be published. Some people give their email address as theirs.
pub fn without_address(name: &str) -> String {
    name.split_once('@').filter(|(_, rest)| rest.contains('.')).map_or(name.into(), |(start, _)| format!("{start}…"))
}

/// Checks a job's name, which becomes one component of a path when outputs are fetched.
pub fn check_job_name(name: &str) -> Result<(), BadName> {
    let allowed = (1..=200).contains(&name.len())
        && !name.starts_with('.')
        && !name.contains(|c: char| c.is_control() || c == '/' || c == '\\');
    BadName::unless(allowed, "job name", name, "use 1 to 200 bytes with no slash, control character or leading '.'")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn wire_names_read_back(id in 0..i64::MAX, nonce: i64, position in 0..100_i16) {
            let task = TaskName { id: ResultId(id), nonce };
            prop_assert_eq!(task.to_string().parse(), Ok(task));
            prop_assert_eq!(format!("{task}_{position}").parse(), Ok(OutputName { task, position }));
        }
    }

    #[test]
    fn other_projects_names_are_foreign() {
        for name in ["", "r", "big_0", "r1", "r1_", "r_1", "rx_1", "r1_xyz", "w1_00"] {
            assert_eq!(name.parse::<TaskName>(), Err(ForeignName), "{name}");
        }
    }

    #[test]
    fn job_names_stay_inside_a_folder() {
        for name in ["", ".", "..", "../x", "a/b", "/etc", "a\\b", "a\0", "a\n", ".hidden"] {
            assert!(check_job_name(name).is_err(), "{name:?}");
        }
        for name in ["0", "run 7", "Zürich", "a..b", "x.txt"] {
            assert_eq!(check_job_name(name), Ok(()), "{name:?}");
        }
    }
}

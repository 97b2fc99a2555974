//! What the server and the launcher agree on. Published versions carry their launcher for ever, so this can only grow.
//!
//! The launcher needs no configuration: each file's name in the task's folder starts with what it is for, and the
//! program's arguments arrive as one word that neither the client nor its state file will alter.

/// The prefix of the program to run.
pub const PROGRAM: &str = "program.";
/// The prefix of another file that may be run.
pub const EXECUTABLE: &str = "executable.";
/// The prefix of a file to read.
pub const INPUT: &str = "input.";
/// The prefix of a file that the program must write.
pub const OUTPUT: &str = "output.";
/// The prefix of a file that the program may write.
pub const OPTIONAL_OUTPUT: &str = "optional.";
/// The prefix of the launcher's own argument.
pub const ARGUMENTS: &str = "arguments=";

/// Writes each argument with a comma after it, and with `%XX` for any byte that could mean something on the way.
pub fn encode<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    let mut word = String::new();
    for argument in arguments {
        for byte in argument.bytes() {
            if byte.is_ascii_alphanumeric() || b"._-/=:+".contains(&byte) {
                word.push(byte.into());
            } else {
                word.push_str(&format!("%{byte:02X}"));
            }
        }
        word.push(',');
    }
    word
}

/// `None` if [`encode`] did not write `word`.
pub fn decode(word: &str) -> Option<Vec<String>> {
    let argument = |encoded: &str| {
        let mut parts = encoded.strip_suffix(',')?.split('%');
        let mut bytes = Vec::from(parts.next()?);
        for part in parts {
            let (digits, plain) = part.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
            bytes.extend(plain.bytes());
        }
        String::from_utf8(bytes).ok()
    };
    word.split_inclusive(',').map(argument).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_survive_as_one_plain_word() {
        for arguments in [&[][..], &[""], &["", "a,b", "100%", "%2C"], &["two words", "\"'$&<>\\\n", "Zürich 東京"]]
        {
            let word = encode(arguments.iter().copied());
            assert!(word.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>&\"'".contains(&byte)), "{word}");
            assert_eq!(decode(&word).unwrap(), arguments);
        }
        assert_eq!(["cut", "%4,", "%FF,"].map(decode), [None, None, None]);
    }
}

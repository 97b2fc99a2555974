//! Which code-signing key a client is sent.

use muster_dispatch::Refusal;
use muster_model::SigningKey;

/// The key that a client holding `held` must be sent, if any, and whether it can then check the project's programs.
/// A client accepts a new key only from the one before, so after several changes it takes them one at a time.
pub fn next_key<'a>(keys: &'a [SigningKey], held: &str) -> (Option<&'a SigningKey>, Result<(), Refusal<'static>>) {
    if held.is_empty() {
        return (keys.last(), Ok(()));
    }
    match keys.iter().rposition(|key| key.text.trim() == held.trim()) {
        None => (None, Err(Refusal::ForeignKey)),
        Some(at) => (keys.get(at + 1), if at + 2 < keys.len() { Err(Refusal::ChangingKey) } else { Ok(()) }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_follows_key_changes_one_at_a_time() {
        let keys = ["a\n", "b\n", "c\n"].map(|text| SigningKey { text: text.into(), endorsement: vec![] });
        for (held, sent, trust) in [
            ("", Some(&keys[2]), Ok(())),
            ("a", Some(&keys[1]), Err(Refusal::ChangingKey)),
            ("b", Some(&keys[2]), Ok(())),
            ("c", None, Ok(())),
            ("x", None, Err(Refusal::ForeignKey)),
        ] {
            assert_eq!(next_key(&keys, held), (sent, trust), "{held}");
        }
    }
}

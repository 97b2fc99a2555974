//! Carries trickle messages between the client and two folders of the program's.

use std::{fs, io, path::Path};

use crate::client::Client;

pub const INBOX: &str = "inbox";
pub const OUTBOX: &str = "outbox";
/// The client moves this away when it is told that it is there.
const HANDOVER: &str = "trickle_up.xml";

/// Delivers what has come, and passes on one message if there is any. Says whether there was.
pub fn exchange(client: &Client) -> io::Result<bool> {
    for entry in fs::read_dir(".")? {
        let name = entry?.file_name();
        if let Some(number) = name.to_string_lossy().strip_prefix("trickle_down_") {
            fs::rename(&name, Path::new(INBOX).join(number))?;
        }
    }
    if Path::new(HANDOVER).exists() {
        return client.announce_trickle().map(|()| true);
    }
    // A name that starts with a dot is still being written.
    let ready = fs::read_dir(OUTBOX)?
        .flatten()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.') && entry.path().is_file());
    let Some(path) = ready.map(|entry| entry.path()).min() else { return Ok(false) };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let variety = name.split('.').next().unwrap_or_default().replace('<', "_");
    // With this in it, the text would end the client's own element.
    let text = String::from_utf8_lossy(&fs::read(&path)?).replace("</msg_from_host>", "&lt;/msg_from_host>");
    fs::write(HANDOVER, format!("<variety>{variety}</variety>\n{text}"))?;
    fs::remove_file(&path)?;
    client.announce_trickle().map(|()| true)
}

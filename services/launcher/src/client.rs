//! Talks to the BOINC client through the file that it maps into memory.
//!
//! The file is a row of mailboxes. A mailbox's first byte says whether it is full, and its text ends at a NUL.

use std::{fs::File, io, os::unix::fs::FileExt};

const MAILBOX_BYTES: usize = 1024;
const ORDERS: u64 = 0;
const HEARTBEAT: u64 = 4 * MAILBOX_BYTES as u64;
const STATUS: u64 = 5 * MAILBOX_BYTES as u64;
const TRICKLES: u64 = 6 * MAILBOX_BYTES as u64;

#[derive(Clone, Copy)]
pub enum Order {
    Suspend,
    Resume,
    /// Leave, and expect to be started again.
    Quit,
    Abort,
}

pub struct Client(File);

impl Client {
    pub fn open() -> io::Result<Self> {
        let file = File::options().read(true).write(true).open("boinc_mmap_file");
        file.map(Self).map_err(|error| io::Error::other(format!("no BOINC client started this: {error}")))
    }

    pub fn order(&self) -> io::Result<Option<Order>> {
        self.take(HEARTBEAT)?;
        let text = self.take(ORDERS)?;
        let orders = [
            ("<abort/>", Order::Abort),
            ("<quit/>", Order::Quit),
            ("<suspend/>", Order::Suspend),
            ("<resume/>", Order::Resume),
        ];
        Ok(orders.into_iter().find(|(tag, _)| text.contains(tag)).map(|(_, order)| order))
    }

    /// Replaces a report that has not been read, since only the latest matters.
    pub fn report(&self, cpu_seconds: f64) -> io::Result<()> {
        let text = format!(
            "<current_cpu_time>{cpu_seconds:.2}</current_cpu_time>\n<checkpoint_cpu_time>0</checkpoint_cpu_time>\n\0"
        );
        self.put(STATUS, &text)
    }

    pub fn announce_trickle(&self) -> io::Result<()> {
        self.put(TRICKLES, "<have_new_trickle_up/>\n\0")
    }

    fn put(&self, mailbox: u64, text: &str) -> io::Result<()> {
        self.0.write_all_at(text.as_bytes(), mailbox + 1)?;
        self.0.write_all_at(&[1], mailbox)
    }

    /// Empties a mailbox.
    fn take(&self, mailbox: u64) -> io::Result<String> {
        let (mut full, mut text) = ([0], [0; MAILBOX_BYTES - 1]);
        self.0.read_exact_at(&mut full, mailbox)?;
        if full != [0] {
            self.0.read_exact_at(&mut text, mailbox + 1)?;
            self.0.write_all_at(&[0], mailbox)?;
        }
        Ok(String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
    }
}

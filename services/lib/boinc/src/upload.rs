//! Reads the head of an upload request, and writes the replies.

use crate::{
    scan::{Malformed, Scanner},
    write::Xml,
};

/// The client's head is shorter than this.
pub const MAX_HEAD_BYTES: usize = 8192;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// How many bytes of this file does the server hold?
    Size {
        name: String,
    },
    Transfer(Transfer),
}

/// The head of a transfer. The file's bytes from `offset` on follow it to the end of the body.
#[derive(Debug, PartialEq, Eq)]
pub struct Transfer {
    pub name: String,
    /// Of the whole file.
    pub size: u64,
    /// Of the whole file.
    pub md5: [u8; 16],
    pub offset: u64,
}

impl Request {
    pub fn rename(&mut self, new: &str) {
        match self {
            Self::Size { name } | Self::Transfer(Transfer { name, .. }) => new.clone_into(name),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Size { name } | Self::Transfer(Transfer { name, .. }) => name,
        }
    }
}

/// Reads the start of a body. Gives the request and the length of its head, or `None` if the head is not all there.
pub fn parse(start: &[u8]) -> Result<Option<(Request, usize)>, Malformed> {
    const DATA: &[u8] = b"<data>\n";
    let start = &start[..start.len().min(MAX_HEAD_BYTES)];
    if let Some(end) = memchr::memmem::find(start, DATA) {
        let head = &start[..end];
        // Sizes are written as reals.
        let bytes = |name| Scanner::new(head).root(name)?.amount().map(|amount| amount as u64);
        let mut md5 = [0; 16];
        hex::decode_to_slice(Scanner::new(head).root("md5_cksum")?.raw()?.trim_ascii(), &mut md5)
            .map_err(|_| Malformed::NotANumber("md5_cksum".into()))?;
        let name = Scanner::new(head).root("name")?.text()?;
        let transfer = Transfer { name, size: bytes("nbytes")?, md5, offset: bytes("offset")? };
        Ok(Some((Request::Transfer(transfer), end + DATA.len())))
    } else if memchr::memmem::find(start, b"</data_server_request>").is_some() {
        Ok(Some((Request::Size { name: Scanner::new(start).root("get_file_size")?.text()? }, start.len())))
    } else if start.len() == MAX_HEAD_BYTES {
        Err(Malformed::Missing("data"))
    } else {
        Ok(None)
    }
}

#[derive(Debug)]
pub enum Reply {
    Stored,
    /// A figure at or above the file's size has the client count the upload as done.
    Held(u64),
    /// The client keeps the file and tries again.
    Retry(String),
    /// The client deletes the file and fails the task.
    Refused(String),
}

impl Reply {
    pub fn render(&self) -> String {
        Xml::default().document("data_server_reply", |xml| match self {
            Self::Stored => xml.leaf("status", 0),
            Self::Held(bytes) => {
                xml.leaf("status", 0);
                xml.leaf("file_size", bytes);
            }
            Self::Retry(why) | Self::Refused(why) => {
                xml.leaf("status", if matches!(self, Self::Retry(_)) { 1 } else { -1 });
                xml.leaf("message", why);
            }
        })
    }
}

/// In an upload URL, comes before the name of the output, where the client knows the file by another.
pub const ALIAS: &str = "~";

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "<data_server_request>\n<file_upload>\n<file_info>\n<name>out</name>\n<xml_signature>\n\
        </xml_signature>\n<max_nbytes>50</max_nbytes>\n</file_info>\n<nbytes>40</nbytes>\n\
        <md5_cksum>01010101010101010101010101010101</md5_cksum>\n<offset>8</offset>\n<data>\n";

    #[test]
    fn the_head_ends_at_the_first_data_tag() {
        let body = format!("{HEAD}<data>\n</data_server_request>");
        let transfer = Transfer { name: "out".into(), size: 40, md5: [1; 16], offset: 8 };
        assert_eq!(parse(body.as_bytes()), Ok(Some((Request::Transfer(transfer), HEAD.len()))));
    }

    #[test]
    fn part_of_a_head_asks_for_more_up_to_the_limit() {
        assert!((0..HEAD.len()).all(|length| parse(&HEAD.as_bytes()[..length]) == Ok(None)));
        assert_eq!(parse(&[b' '; MAX_HEAD_BYTES]), Err(Malformed::Missing("data")));
    }
}

//! Writes XML as the client reads it: one element a line, with text escaped and other bytes left as UTF-8.

use std::fmt::{self, Display, Write};

#[derive(Default)]
pub struct Xml(String);

impl Xml {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    pub fn leaf(&mut self, name: &str, value: impl Display) {
        self.0.extend(["<", name, ">"]);
        self.text(value);
        self.0.extend(["</", name, ">\n"]);
    }

    pub fn flag(&mut self, name: &str) {
        self.0.extend(["<", name, "/>\n"]);
    }

    pub fn element(&mut self, name: &str, children: impl FnOnce(&mut Self)) {
        self.0.extend(["<", name, ">\n"]);
        children(self);
        self.0.extend(["</", name, ">\n"]);
    }

    pub fn text(&mut self, value: impl Display) {
        write!(Escaping(&mut self.0), "{value}").expect("a string accepts any text");
    }

    /// Adds text as it is. The caller has made sure that the client cannot misread it.
    pub fn markup(&mut self, markup: &str) {
        self.0.push_str(markup);
    }

    /// A whole document whose root is `name`.
    pub fn document(mut self, name: &str, children: impl FnOnce(&mut Self)) -> String {
        self.element(name, children);
        self.0
    }

    pub fn finish(self) -> String {
        self.0
    }
}

struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some(at) =
            text.bytes().position(|byte| matches!(byte, b'<' | b'>' | b'&' | b'"' | 0..=8 | 11 | 12 | 14..=31 | 0xef))
        {
            let mark = text[at..].chars().next().expect("it was found there");
            let mut kept = [0; 4];
            self.0.push_str(&text[..at]);
            self.0.push_str(match mark {
                '<' => "&lt;",
                '>' => "&gt;",
                '&' => "&amp;",
                '"' => "&quot;",
                // XML has no way to write these, and a NUL would end the client's reading.
                '\0'..' ' | '\u{fffe}' | '\u{ffff}' => " ",
                _ => mark.encode_utf8(&mut kept),
            });
            text = &text[at + mark.len_utf8()..];
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// Bytes as lower-case hex, without an allocation.
pub struct Hex<'a>(pub &'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chunks(32).try_for_each(|chunk| {
            let digits = &mut [0; 64][..chunk.len() * 2];
            hex::encode_to_slice(chunk, digits).map_err(|_| fmt::Error)?;
            f.write_str(str::from_utf8(digits).map_err(|_| fmt::Error)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scan::Scanner;

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn any_text_reads_back_as_text(text in r#"x([<>&"'/é ]|</name>|&amp;|&#65;|\PC){0,30}x"#) {
            let mut xml = Xml::default();
            xml.leaf("name", &text);
            let written = xml.finish();
            prop_assert_eq!(Scanner::new(written.as_bytes()).root("name").unwrap().text().unwrap(), text);
        }
    }
}

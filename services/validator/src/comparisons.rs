//! The built-in ways to compare two files. Each reads them as streams.

use std::io::{self, BufRead};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A longer run without a separator is compared in pieces, as text.
const MAX_WORD_BYTES: usize = 4096;
const USUAL_TOLERANCE: f64 = 1e-9;

/// A gzip header holds the time and the system's name, which differ from host to host.
pub fn without_gzip_header<R: BufRead>(mut file: R) -> io::Result<R> {
    Ok(if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        flate2::bufread::GzDecoder::new(file).into_inner()
    } else {
        file
    })
}

pub fn same_bytes(mut a: impl BufRead, mut b: impl BufRead) -> io::Result<bool> {
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left == right);
        }
        a.consume(length);
        b.consume(length);
    }
}

/// Reads the next run of letters, digits and signs, or the next other mark. White space only separates.
fn next_word(text: &mut impl BufRead, word: &mut Vec<u8>) -> io::Result<()> {
    word.clear();
    while let Some(&byte) = text.fill_buf()?.first() {
        let joins = byte.is_ascii_alphanumeric() || b"+-._".contains(&byte) || !byte.is_ascii();
        if !word.is_empty() && (!joins || word.len() == MAX_WORD_BYTES) {
            break;
        }
        text.consume(1);
        if !byte.is_ascii_whitespace() {
            word.push(byte);
            if !joins {
                break;
            }
        }
    }
    Ok(())
}

fn number(word: &[u8]) -> Option<f64> {
    let text = str::from_utf8(word).ok()?;
    // Fortran writes a D for the exponent.
    text.parse().ok().or_else(|| text.replace(['D', 'd'], "e").parse().ok())
}

/// Whether two texts have the same words, but for numbers that are within either tolerance. Whole numbers must be equal.
pub fn same_numbers(mut a: impl BufRead, mut b: impl BufRead, relative: f64, absolute: f64) -> io::Result<bool> {
    let relative = if relative + absolute == 0.0 { USUAL_TOLERANCE } else { relative };
    let (mut left, mut right) = (Vec::new(), Vec::new());
    let is_whole = |word: &[u8]| word.iter().all(|byte| byte.is_ascii_digit() || b"+-".contains(byte));
    let is_near = |left: &[u8], right: &[u8]| match (number(left), number(right)) {
        (Some(x), Some(y)) if is_whole(left) && is_whole(right) => x == y && x.abs() < 9e15,
        (Some(x), Some(y)) if x.is_finite() && y.is_finite() => {
            (x - y).abs() <= absolute.max(relative * x.abs().max(y.abs()))
        }
        (Some(x), Some(y)) => x == y || x.is_nan() && y.is_nan(),
        _ => false,
    };
    loop {
        next_word(&mut a, &mut left)?;
        next_word(&mut b, &mut right)?;
        if left != right && !is_near(&left, &right) {
            return Ok(false);
        }
        if left.is_empty() {
            return Ok(true);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn numbers_agree_within_a_tolerance_and_all_else_exactly() {
        for (a, b, relative, absolute, want) in [
            ("x=1.0000001,y=2\n", "x = 1.0, y = 2\r\n", 1e-6, 0.0, true),
            ("1.00001", "1.0", 1e-6, 0.0, false),
            ("1e+005 1D2", "100000 100.", 0.0, 0.0, true),
            ("1e-12", "-0", 1e-6, 0.0, false),
            ("1e-12", "-0", 0.0, 1e-9, true),
            ("nan inf", "-NaN Infinity", 0.0, 0.0, true),
            ("inf", "1e308", 1.0, 0.0, false),
            ("nan", "1.0", 1.0, 1.0, false),
            ("1 2", "1 2 3", 1.0, 1.0, false),
            ("yes 1", "no 1", 1.0, 1.0, false),
            ("1,2", "1;2", 0.0, 0.0, false),
            ("1000000007", "1000000009", 1e-6, 0.0, false),
            ("90071992547409920", "90071992547409921", 0.0, 0.0, false),
            ("", " \n", 0.0, 0.0, true),
        ] {
            assert_eq!(same_numbers(a.as_bytes(), b.as_bytes(), relative, absolute).unwrap(), want, "{a:?} and {b:?}");
        }
    }

    #[test]
    fn gzip_headers_are_ignored_and_contents_are_not() {
        let packed = |name: &str, time, content: &str| {
            let mut packer = flate2::GzBuilder::new().filename(name).mtime(time).write(Vec::new(), Default::default());
            packer.write_all(content.as_bytes()).and_then(|()| packer.finish()).unwrap()
        };
        let same =
            |a: &[u8], b: &[u8]| same_bytes(without_gzip_header(a).unwrap(), without_gzip_header(b).unwrap()).unwrap();
        assert!(same(&packed("a", 1, "answer"), &packed("other", 2, "answer")) && same(b"plain", b"plain"));
        assert!(
            !same(&packed("a", 1, "answer"), &packed("a", 1, "wrong"))
                && !same(b"plain", b"plain text")
                && !same(b"1 plain text", b"2 plain text")
        );
    }
}

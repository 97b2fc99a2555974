//! Numbers and times as people read them.

use prost_types::Timestamp;

pub trait Figure {
    /// With commas between thousands. Small amounts keep their decimals.
    fn figure(&self) -> String;
}

impl Figure for u64 {
    fn figure(&self) -> String {
        let digits = self.to_string();
        Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
    }
}

impl Figure for f64 {
    fn figure(&self) -> String {
        if *self == 0.0 || *self >= 100.0 { (self.round() as u64).figure() } else { format!("{self:.2}") }
    }
}

/// In its largest unit of which there are two.
pub fn span(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"));
    format!("{:.0}\u{a0}{unit}", seconds.max(0.0) / size)
}

/// A time that is not set is a dash.
pub trait Moment {
    fn relative(&self) -> String;
    fn exact(&self) -> String;
    fn day(&self) -> String;
}

impl Moment for Option<Timestamp> {
    fn relative(&self) -> String {
        match self.map(|time| time.seconds as f64 - muster_runtime::unix_time()) {
            Some(ahead @ 0.0..) => format!("in {}", span(ahead)),
            Some(behind) => format!("{} ago", span(-behind)),
            None => "–".into(),
        }
    }

    fn exact(&self) -> String {
        self.map_or("–".into(), |time| time.to_string().replace('T', " ").replace('Z', " UTC"))
    }

    fn day(&self) -> String {
        self.exact().split(' ').take(1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_and_spans() {
        assert_eq!(
            [0.0, 0.126, 99.0, 1234.5, 1e6].map(|amount| amount.figure()),
            ["0", "0.13", "99.00", "1,235", "1,000,000"]
        );
        assert_eq!(
            [-1.0, 119.0, 120.0, 7200.0, 2e5].map(|seconds| span(seconds).replace('\u{a0}', " ")),
            ["0 s", "119 s", "2 min", "2 h", "2 days"]
        );
    }
}

//! Verdicts, from which copies are good and which agree. Agreement need not be transitive.
//!
//! Copies go by their place among the candidates. A canonical copy, if there is one already, comes after them.

use muster_proto::{Quality, Verdict};

fn usable(qualities: &[Quality]) -> Vec<usize> {
    (0..qualities.len()).filter(|&at| matches!(qualities[at], Quality::Unspecified | Quality::Suspicious)).collect()
}

/// Those that [`rule`] may ask about, lower place first.
pub fn pairs(qualities: &[Quality], has_canonical: bool) -> Vec<(usize, usize)> {
    let usable = usable(qualities);
    if has_canonical {
        return usable.into_iter().map(|at| (at, qualities.len())).collect();
    }
    usable.iter().flat_map(|&a| usable.iter().filter(move |&&b| a < b).map(move |&b| (a, b))).collect()
}

/// A verdict for each candidate, and the one that newly becomes canonical.
pub fn rule(
    quorum: usize,
    qualities: &[Quality],
    has_canonical: bool,
    agree: impl Fn(usize, usize) -> bool,
) -> (Vec<Verdict>, Option<usize>) {
    let agree = |a: usize, b: usize| a == b || agree(a.min(b), a.max(b));
    let quorum = if qualities.contains(&Quality::Suspicious) { quorum.max(2) } else { quorum };
    let chosen = if has_canonical { None } else { choose(&usable(qualities), quorum, agree) };
    let answer = chosen.or(has_canonical.then_some(qualities.len()));
    let verdict = |(at, quality): (usize, &Quality)| match (quality, answer) {
        (Quality::Bad, _) => Verdict::Unusable,
        (Quality::HostFault, _) => Verdict::HostFault,
        (_, None) => Verdict::Inconclusive,
        (_, Some(answer)) if agree(at, answer) => Verdict::Valid,
        _ => Verdict::Invalid,
    };
    (qualities.iter().enumerate().map(verdict).collect(), chosen)
}

/// The earliest of those that most agree with, if that is more than half a quorum and no copy that disagrees has as
/// many. With a quorum of one nothing is checked, so the first will do.
fn choose(usable: &[usize], quorum: usize, agree: impl Fn(usize, usize) -> bool) -> Option<usize> {
    let support = |at: usize| usable.iter().filter(|&&other| agree(at, other)).count();
    let most = usable.iter().map(|&at| support(at)).max()?;
    let leaders = Vec::from_iter(usable.iter().copied().filter(|&at| support(at) == most));
    let undisputed = leaders.iter().copied().find(|&at| quorum == 1 || leaders.iter().all(|&other| agree(at, other)));
    undisputed.filter(|_| usable.len() >= quorum && most > quorum / 2)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A letter is an output, and a capital a suspicious one. Digits agree within 1. A dash is bad, and `!` a host's fault.
    fn ruling(quorum: u32, canonical: &str, outputs: &str) -> (String, Option<usize>) {
        let quality = |output: u8| match output {
            b'-' => Quality::Bad,
            b'!' => Quality::HostFault,
            b'A'..=b'Z' => Quality::Suspicious,
            _ => Quality::Unspecified,
        };
        let (qualities, all) =
            (Vec::from_iter(outputs.bytes().map(quality)), [outputs, canonical].concat().to_lowercase().into_bytes());
        let asked = pairs(&qualities, !canonical.is_empty());
        let (verdicts, chosen) = rule(quorum as usize, &qualities, !canonical.is_empty(), |a, b| {
            assert!(asked.contains(&(a, b)));
            all[a].abs_diff(all[b]) <= all[a].is_ascii_digit().into()
        });
        let letter = |verdict| match verdict {
            Verdict::Valid => 'v',
            Verdict::Invalid => 'x',
            Verdict::Inconclusive => '?',
            Verdict::HostFault => '!',
            _ => '-',
        };
        (verdicts.into_iter().map(letter).collect(), chosen)
    }

    #[test]
    fn quorums() {
        for (case, quorum, canonical, outputs, verdicts, chosen) in [
            ("two agree", 2, "", "aa", "vv", Some(0)),
            ("two differ", 2, "", "ab", "??", None),
            ("the wrong one loses", 2, "", "baa", "xvv", Some(1)),
            ("a tie settles nothing", 2, "", "abba", "????", None),
            ("the larger side wins", 2, "", "aabbb", "xxvvv", Some(2)),
            ("missing outputs do not agree", 2, "", "--", "--", None),
            ("a missing output does not make up the number", 3, "", "aa-", "??-", None),
            ("two of three", 3, "", "aba", "vxv", Some(0)),
            ("two of four are too few", 4, "", "aabc", "????", None),
            ("alone", 1, "", "ab", "vx", Some(0)),
            ("a suspicious copy cannot win alone", 1, "", "A", "?", None),
            ("but with another it can", 1, "", "Aa", "vv", Some(0)),
            ("a host at fault", 1, "", "!a", "!v", Some(1)),
            ("the middle of a chain", 2, "", "132", "vvv", Some(2)),
            ("late copies meet the answer", 2, "a", "bba", "xxv", None),
        ] {
            assert_eq!(ruling(quorum, canonical, outputs), (verdicts.into(), chosen), "{case}");
        }
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn order_does_not_change_verdicts(quorum in 2..5_u32, outputs in "[abc-]{0,7}") {
            let (forward, chosen) = ruling(quorum, "", &outputs);
            let (backward, _) = ruling(quorum, "", &outputs.chars().rev().collect::<String>());
            prop_assert_eq!(&forward, &backward.chars().rev().collect::<String>());
            prop_assert_eq!(chosen.is_some(), forward.matches('v').count() > quorum as usize / 2);
        }
    }
}

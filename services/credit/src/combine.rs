//! Ways to make one figure of several claims. Each gives `None` for none.

/// The nearer a claim is to `anchor`, the more it weighs.
pub fn pegged(claims: &[f64], anchor: f64) -> Option<f64> {
    weighted(claims, |claim| 1.0 / (0.1 * anchor + (anchor - claim).abs()))
}

/// Each claim weighs as much as the others come to, so a high one weighs little.
pub fn low(claims: &[f64]) -> Option<f64> {
    let sum: f64 = claims.iter().sum();
    weighted(claims, |claim| sum - claim)
}

fn weighted(claims: &[f64], weight: impl Fn(f64) -> f64) -> Option<f64> {
    let total: f64 = claims.iter().map(|&claim| weight(claim)).sum();
    if total > 0.0 {
        Some(claims.iter().map(|&claim| claim * weight(claim)).sum::<f64>() / total)
    } else {
        claims.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use muster_model::assert_close;

    use super::*;

    #[test]
    fn example_1_the_low_average() {
        for (claims, want) in [
            (&[10.0, 20.0][..], 13.333_333_33),
            (&[10.0, 12.0, 100.0], 19.016_393_44),
            (&[7.0], 7.0),
            (&[0.0, 0.0], 0.0),
        ] {
            assert_close(low(claims).unwrap(), want);
        }
        assert_eq!((low(&[]), pegged(&[], 1.0)), (None, None));
    }
}

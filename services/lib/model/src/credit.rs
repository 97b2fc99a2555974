//! Amounts of credit.

/// Millionths of a credit. Whole numbers, so that totals equal the ledger exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(transparent)]
pub struct Credit(pub i64);

impl Credit {
    pub fn from_credits(credits: f64) -> Self {
        Self((credits * 1e6).round() as i64)
    }

    pub fn credits(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

//! Amounts of credit, and who has earned them.

/// Millionths of a credit. Whole numbers, so that totals equal the ledger exactly.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, sqlx::Type,
)]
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

/// BOINC's unit: a day at 1 GFLOPS earns 200.
pub const CREDIT_PER_OPERATION: f64 = 200.0 / 86_400e9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
#[sqlx(type_name = "earner", rename_all = "snake_case")]
pub enum Earner {
    Host,
    Volunteer,
    Team,
    App,
}

/// All that one earner has been granted.
#[derive(Debug, Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "earnings")]
pub struct Earnings {
    pub earner: Earner,
    pub id: i64,
    pub total: Credit,
    /// Valid ones.
    pub results: i64,
    /// Credit a day, as of `recent_at`.
    pub recent: f64,
    /// Unix time; 0 before the first grant.
    pub recent_at: f64,
}

impl Earnings {
    const HALF_LIFE_DAYS: f64 = 7.0;
    const DAY: f64 = 86_400.0;

    pub fn new(earner: Earner, id: i64) -> Self {
        Self { earner, id, total: Credit(0), results: 0, recent: 0.0, recent_at: 0.0 }
    }

    /// A first grant counts as earned in the time since `began`.
    pub fn grant(&mut self, amount: Credit, began: f64, now: f64) {
        let days = (now - self.recent_at).max(0.0) / Self::DAY;
        let kept = (-days / Self::HALF_LIFE_DAYS).exp2();
        self.recent = if self.recent_at == 0.0 {
            amount.credits() * Self::DAY / (now - began).max(1.0)
        } else if 1.0 - kept > 1e-6 {
            kept * self.recent + (1.0 - kept) * amount.credits() / days
        } else {
            kept * self.recent + amount.credits() * std::f64::consts::LN_2 / Self::HALF_LIFE_DAYS
        };
        self.total.0 = self.total.0.saturating_add(amount.0);
        self.recent_at = self.recent_at.max(now);
    }

    /// The total, and credit a day as of `now`. Both are 0 with no record.
    pub fn shown(record: Option<Self>, now: f64) -> (f64, f64) {
        record.map_or((0.0, 0.0), |mut record| {
            record.grant(Credit(0), now, now);
            (record.total.credits(), record.recent)
        })
    }

    /// The same as a message.
    pub fn earned(record: Option<Self>, now: f64) -> muster_proto::Earned {
        let (total, recent) = Self::shown(record, now);
        muster_proto::Earned { total, recent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_7_and_8_recent_credit() {
        const NOW: f64 = 1e9;
        for (recent, recent_at, amount, want) in [
            (100.0, NOW - 86_400.0, 500.0, 137.710_534_3),
            (100.0, NOW - 604_800.0, 0.0, 50.0),
            (100.0, NOW, 70.0, 106.931_471_8),
            (0.0, 0.0, 50.0, 200.0),
            (0.0, NOW - 3600.0, 50.0, 4.940_851_61),
        ] {
            let mut earnings = Earnings { recent, recent_at, ..Earnings::new(Earner::Volunteer, 1) };
            earnings.grant(Credit::from_credits(amount), NOW - 21_600.0, NOW);
            crate::assert_close(earnings.recent, want);
        }
    }
}

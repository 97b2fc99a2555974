//! Which of one submitter's jobs suits a host best. A score only orders jobs, and bars none.

use muster_model::Lane;

use crate::{Applicant, Fit, facts::size_class};

const HELD_FILE: i32 = 10;
const RIGHT_SIZE: i32 = 5;
const TOO_SMALL: i32 = -1;
const TOO_LARGE: i32 = -2;
/// Nothing else can run it, so it goes first.
const TARGETED: i32 = 100;

impl Applicant<'_> {
    /// Without a fit, the most that any could give. That spares choosing a version for a lane that cannot win.
    pub fn score(&self, lane: &Lane, holds_its_file: bool, fit: Option<&Fit>) -> i32 {
        let is_liked = |keyword: &&u32| self.keywords().is_some_and(|keywords| keywords.yes.contains(keyword));
        let liked =
            lane.settings.placement.keywords.iter().chain(&lane.traits.keywords).filter(is_liked).count() as i32;
        let is_beta =
            self.dossier.beta_tester && self.catalogue.app(lane.app).is_some_and(|app| app.settings.placement.beta);
        let size =
            lane.traits.size_class.zip(self.facts.census.size_bounds.get(&lane.app)).map_or(0, |(size, bounds)| {
                let own = fit.map_or(size, |fit| {
                    size_class(bounds, fit.offer.flops * self.availability(fit.offer.usage.processor))
                });
                match size.cmp(&own) {
                    std::cmp::Ordering::Less => TOO_SMALL,
                    std::cmp::Ordering::Equal => RIGHT_SIZE,
                    std::cmp::Ordering::Greater => TOO_LARGE,
                }
            });
        let is_targeted = lane.traits.targeted || lane.target.is_some();
        liked + i32::from(is_beta) + size + HELD_FILE * i32::from(holds_its_file) + TARGETED * i32::from(is_targeted)
    }
}

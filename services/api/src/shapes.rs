//! Sorts a batch's jobs into lanes by what they need, and by what else the rules may know of them.

use std::collections::HashMap;

use muster_model::{LaneId, Needs, Traits};

/// A batch has a lane for each of its first so many kinds of job. Further kinds are rounded up, to keep lanes few.
const MAX_EXACT: usize = 32;

pub type Shape = (Needs, Traits);

#[derive(Default)]
pub struct Shapes(HashMap<Shape, LaneId>);

impl Shapes {
    /// The lane for a job, or else the shape of the lane that must be added for it.
    pub fn lane_for(&self, mut shape: Shape) -> Result<LaneId, Shape> {
        if self.0.len() >= MAX_EXACT && !self.0.contains_key(&shape) {
            shape.0 = rounded(shape.0);
        }
        self.0.get(&shape).copied().ok_or(shape)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, shape: Shape, lane: LaneId) {
        self.0.insert(shape, lane);
    }
}

/// Memory and disk decide who can run a job, so they rise by at most a quarter. The estimate only sizes requests.
fn rounded(needs: Needs) -> Needs {
    let three_bits = |bytes: u64| bytes.next_multiple_of(1 << bytes.max(4).ilog2().saturating_sub(2));
    Needs {
        memory_bytes: three_bits(needs.memory_bytes),
        disk_bytes: three_bits(needs.disk_bytes),
        fpops: needs.fpops.next_power_of_two(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_kinds_of_job_take_few_lanes_and_none_is_given_too_little() {
        let (mut shapes, mut lanes) = (Shapes::default(), Vec::new());
        for n in 1..=1_000_000 {
            let needs = Needs { memory_bytes: n * 4099, disk_bytes: 1000, fpops: 7 };
            let lane = shapes.lane_for((needs, Traits::default())).unwrap_or_else(|shape| {
                lanes.push(shape.0);
                shapes.add(shape, LaneId(lanes.len() as i64));
                LaneId(lanes.len() as i64)
            });
            let given = lanes[lane.0 as usize - 1].memory_bytes;
            assert!((needs.memory_bytes..=needs.memory_bytes * 5 / 4).contains(&given), "{given} for {needs:?}");
        }
        assert!(lanes.len() < 100, "{}", lanes.len());
    }
}

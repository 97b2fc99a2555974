//! Whether a host would finish its tasks in time. Times are seconds from now.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Queued {
    pub deadline: f64,
    pub seconds: f64,
}

/// When each task would end, if they are run in order of deadline, each on the processor that is free first.
fn finish_times(tasks: &[Queued], processors: u32) -> Vec<f64> {
    let mut order = Vec::from_iter(0..tasks.len());
    order.sort_by(|&a, &b| tasks[a].deadline.total_cmp(&tasks[b].deadline));
    // Floats that are not negative sort as their bits do.
    let mut free = std::collections::BinaryHeap::from(vec![std::cmp::Reverse(0_u64); processors.max(1) as usize]);
    let mut ends = vec![0.0; tasks.len()];
    for at in order {
        let mut first = free.peek_mut().expect("there is a processor");
        ends[at] = f64::from_bits(first.0) + tasks[at].seconds;
        first.0 = ends[at].to_bits();
    }
    ends
}

/// Whether `new` would be on time, and would make no queued task late, or later than it is.
pub fn fits_among(queued: &[Queued], new: Queued, processors: u32) -> bool {
    let all = [queued, &[new]].concat();
    let (before, after) = (finish_times(queued, processors), finish_times(&all, processors));
    all.iter()
        .zip(after)
        .zip(before.into_iter().chain([0.0]))
        .all(|((task, after), before)| after <= task.deadline.max(before))
}

/// The time allowed for an urgent copy: `factor` of the `usual`, if a task of `seconds` can do with that after `delay`.
pub fn shortened(usual: f64, factor: f64, seconds: f64, delay: f64) -> f64 {
    let (short, roomy) = (usual * factor, 2.0 * seconds);
    let allowed = if short < roomy && roomy < usual.min(2.0 * short) { roomy } else { short };
    if delay + seconds <= allowed { allowed } else { usual }
}

//! Estimates the fleet's size in the unit of usage: slots of tasks that hosts hold, buffers included.

/// What a host is believed before it has proved anything.
const FIRST_ALLOWANCE: u64 = 4;

/// What one host counts for. Its allowance grows only with validated results, so no claim moves the total by much.
pub fn host_slots(claimed_devices: u64, held_slots: u64, valid_results: u64) -> u64 {
    claimed_devices.max(held_slots).min(FIRST_ALLOWANCE + valid_results.isqrt())
}

/// Whether an estimate has moved by enough to be worth telling every service.
pub fn has_moved(old: u64, new: u64) -> bool {
    old.abs_diff(new) * 100 > old
}

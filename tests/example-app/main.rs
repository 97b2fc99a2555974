//! The example app: job N counts the primes from N million up to N + 1 million, and writes the count to `out`.

use std::{error::Error, fs};

const SPAN: u64 = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let block: u64 = std::env::args().nth(1).ok_or("usage: count-primes N")?.parse()?;
    let (start, end) = (block * SPAN, (block + 1) * SPAN);
    fs::write("out", format!("{} primes from {start} to {end}\n", count_primes(start, end)))?;
    // Tells the BOINC client that the task has ended, rather than been interrupted.
    Ok(fs::write("boinc_finish_called", "0\n")?)
}

/// Sieves `start..end`.
fn count_primes(start: u64, end: u64) -> usize {
    let mut is_prime: Vec<bool> = (start..end).map(|n| n >= 2).collect();
    for factor in 2..=end.isqrt() {
        for multiple in (start.next_multiple_of(factor).max(factor * factor)..end).step_by(factor as usize) {
            is_prime[(multiple - start) as usize] = false;
        }
    }
    is_prime.into_iter().filter(|&prime| prime).count()
}

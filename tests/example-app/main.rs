//! The example app: job N counts the primes from N million up to N + 1 million, and prints the count.

use std::error::Error;

const SPAN: u64 = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let block: u64 = std::env::args().nth(1).ok_or("usage: count-primes N")?.parse()?;
    let (start, end) = (block * SPAN, (block + 1) * SPAN);
    println!("{} primes from {start} to {end}", count_primes(start, end));
    Ok(())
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

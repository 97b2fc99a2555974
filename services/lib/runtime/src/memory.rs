//! A bound on what the bodies of requests take between them.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Each request may have this much whatever others hold, so that ordinary ones are never refused for it.
const FREE_BYTES: usize = 64 << 10;

pub struct Memory(Semaphore);

/// One request's part.
pub struct Holding<'a>(&'a Semaphore, Option<SemaphorePermit<'a>>);

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self(Semaphore::new(bytes))
    }

    pub fn holding(&self) -> Holding<'_> {
        Holding(&self.0, None)
    }
}

impl Holding<'_> {
    /// Says whether there is room for it to have so many bytes in all.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let lacking @ 1.. = bytes.saturating_sub(FREE_BYTES + self.1.as_ref().map_or(0, SemaphorePermit::num_permits))
        else {
            return true;
        };
        let Ok(more) = self.0.try_acquire_many(lacking as u32) else { return false };
        match &mut self.1 {
            Some(held) => held.merge(more),
            None => self.1 = Some(more),
        }
        true
    }
}

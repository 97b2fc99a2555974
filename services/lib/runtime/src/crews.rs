//! A separate limit on concurrent work for each of many owners, so that a slow one takes no room from the rest.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Crews<Owner> {
    size: usize,
    places: Mutex<HashMap<Owner, Arc<Semaphore>>>,
}

impl<Owner: Hash + Eq> Crews<Owner> {
    pub fn new(size: usize) -> Self {
        Self { size, places: Mutex::default() }
    }

    /// A place in the owner's crew, until it is dropped. `None` if the crew is full.
    pub fn join(&self, owner: Owner) -> Option<OwnedSemaphorePermit> {
        let mut places = self.places.lock().expect("no holder panics");
        places.entry(owner).or_insert_with(|| Arc::new(Semaphore::new(self.size))).clone().try_acquire_owned().ok()
    }
}

//! The workunits that wait for a validator which reads their files. Each app has its own queue and its own workers.
//!
//! This is only a shortcut: they are all marked due in Postgres, where the sweep finds any that are lost here.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Mutex,
};

use muster_model::{AppId, WorkunitId};

const MAX_WAITING_PER_APP: usize = 100_000;

#[derive(Default)]
pub struct Docket(Mutex<HashMap<AppId, Queue>>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<WorkunitId>,
    /// Those, and the ones that are being judged.
    known: HashSet<WorkunitId>,
}

impl Docket {
    fn with<T>(&self, app: AppId, use_it: impl FnOnce(&mut Queue) -> T) -> T {
        use_it(self.0.lock().expect("no holder panics").entry(app).or_default())
    }

    pub fn add(&self, app: AppId, id: WorkunitId) {
        self.with(app, |queue| {
            if queue.waiting.len() < MAX_WAITING_PER_APP && queue.known.insert(id) {
                queue.waiting.push_back(id)
            }
        });
    }

    pub fn take(&self, app: AppId, most: usize) -> Vec<WorkunitId> {
        self.with(app, |queue| queue.waiting.drain(..most.min(queue.waiting.len())).collect())
    }

    pub fn close(&self, app: AppId, ids: &[WorkunitId]) {
        self.with(app, |queue| ids.iter().for_each(|id| _ = queue.known.remove(id)));
    }
}

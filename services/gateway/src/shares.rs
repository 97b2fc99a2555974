//! Counts what each address has under way, so that none takes all.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex},
};

/// One address may have this fraction of a limit: enough for a campus, and not enough to shut others out.
const SHARES: usize = 4;

/// A caller's address, as far as limits go. Whoever has one IPv6 address has the 64 bits under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin(IpAddr);

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            whole => whole,
        })
    }
}

pub struct Shares {
    share: usize,
    under_way: Mutex<HashMap<Origin, usize>>,
}

pub struct Place(Arc<Shares>, Origin);

impl Shares {
    pub fn of(limit: usize) -> Arc<Self> {
        Arc::new(Self { share: limit.div_ceil(SHARES), under_way: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, origin: Origin) -> Option<Place> {
        let mut under_way = self.under_way.lock().expect("no holder panics");
        let count = Some(under_way.entry(origin).or_default()).filter(|count| **count < self.share)?;
        *count += 1;
        Some(Place(self.clone(), origin))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.0.under_way.lock().expect("no holder panics").entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

//! The Redis job cache: a directory of the lanes that want copies, and the head of each.
//!
//! Everything here is a hint. Postgres checks each send, and a lane is reloaded when it runs low or has not been
//! loaded for a few seconds, so stale, lost or flushed entries cost a refill and nothing else.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use muster_model::{Bond, Demand, Holder, Lane, LaneId, Track, WorkunitId};
use redis::{
    AsyncCommands, RedisResult, Script, Value,
    aio::{ConnectionManager, ConnectionManagerConfig},
};

/// Holds the format's version, so that releases with different formats can run side by side.
const PREFIX: &str = "muster:1:";
/// The most entries of one track of a lane.
pub const MAX_DEPTH: usize = 2000;

static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));
static FILL: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("fill.lua")));

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the job cache is unavailable")]
    Redis(#[from] redis::RedisError),
    #[error("the job cache holds an entry that cannot be read")]
    Reply(#[from] redis::ParsingError),
    #[error("the job cache holds a lane that cannot be read")]
    Lane(#[from] serde_json::Error),
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// The lanes that want copies.
#[derive(Debug, Default)]
pub struct Directory {
    /// Changes whenever the list does. Empty if the cache has been flushed and not yet rebuilt.
    pub version: String,
    pub lanes: Vec<Lane>,
}

/// How many candidates a holder wants of a lane.
pub struct Wish<'a> {
    pub lane: LaneId,
    pub holder: Holder,
    pub count: u32,
    /// In order.
    pub tracks: &'a [Track],
    /// What a copy ties the others to.
    pub bond: Bond,
    /// A first copy is then the only one.
    pub trusted: bool,
}

#[derive(Debug, Default)]
pub struct Leased {
    pub workunits: Vec<(WorkunitId, Track)>,
    /// If those are too few, the tracks of which Postgres may have more.
    pub read_on: Vec<i64>,
    pub needs_refill: bool,
}

#[derive(Clone)]
pub struct Cache {
    client: redis::Client,
    connection: Arc<Mutex<ConnectionManager>>,
}

fn connect(client: redis::Client) -> RedisResult<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_number_of_retries(0)
        .set_connection_timeout(Some(Duration::from_secs(1)))
        .set_response_timeout(Some(Duration::from_secs(2)));
    ConnectionManager::new_lazy_with_config(client, config)
}

impl Cache {
    /// Connects when first used, and again after any failure.
    pub fn new(url: &str) -> Result<Self, Error> {
        let client = redis::Client::open(url)?;
        Ok(Self { connection: Arc::new(Mutex::new(connect(client.clone())?)), client })
    }

    fn connection(&self) -> ConnectionManager {
        self.connection.lock().expect("no holder panics").clone()
    }

    /// The driver would keep a connection to a server that has vanished or been demoted.
    fn checked<T>(&self, outcome: RedisResult<T>) -> Result<T, Error> {
        if outcome.as_ref().is_err_and(|error| error.is_timeout() || error.code() == Some("READONLY")) {
            *self.connection.lock().expect("no holder panics") = connect(self.client.clone())?;
        }
        Ok(outcome?)
    }

    pub async fn directory(&self) -> Result<Directory, Error> {
        let (version, lanes): (Option<String>, Vec<String>) = self.checked(
            redis::pipe().atomic().get(key("version")).hvals(key("lanes")).query_async(&mut self.connection()).await,
        )?;
        let lanes = lanes.iter().map(|lane| serde_json::from_str(lane)).collect::<Result<_, _>>()?;
        Ok(Directory { version: version.unwrap_or_default(), lanes })
    }

    pub async fn open_lanes(&self) -> Result<Vec<LaneId>, Error> {
        let ids: Vec<i64> = self.checked(self.connection().hkeys(key("lanes")).await)?;
        Ok(ids.into_iter().map(LaneId).collect())
    }

    /// How many entries each of these lanes has.
    pub async fn depths(&self, lanes: &[Lane]) -> Result<Vec<u64>, Error> {
        if lanes.is_empty() {
            return Ok(Vec::new());
        }
        let mut calls = redis::pipe();
        for lane in lanes {
            calls.zcard(key(&format!("lane:{}", lane.id)));
        }
        self.checked(calls.query_async(&mut self.connection()).await)
    }

    /// Declares the directory complete, after a start or a flush.
    pub async fn mark_rebuilt(&self) -> Result<(), Error> {
        self.checked(self.connection().set_nx(key("version"), rand::random::<u64>()).await)
    }

    /// Replaces a lane's entries with `head`, which has up to `depth` of each track, one track after another.
    /// A copy that is leased and never sent stays hidden for no longer than `trusted_for`.
    pub async fn fill(&self, lane: &Lane, head: &[Demand], depth: usize, trusted_for: Duration) -> Result<(), Error> {
        let mut call = FILL.prepare_invoke();
        call.arg(PREFIX).arg(rand::random::<u64>()).arg(lane.id.0).arg(serde_json::to_string(lane)?);
        let partial = head.chunk_by(|a, b| a.track == b.track).filter(|track| track.len() >= depth);
        call.arg(format!("{},{}", head.len(), list(partial.map(|track| track[0].track))))
            .arg(trusted_for.as_millis() as u64);
        for demand in head {
            let mut entry = format!("{}:{:016}:{}:,", i64::from(demand.track), demand.id, demand.wanted);
            demand.holders.iter().for_each(|holder| write!(entry, "{holder},").expect("a string accepts any text"));
            call.arg(0).arg(entry);
        }
        self.checked(call.invoke_async(&mut self.connection()).await)
    }

    pub async fn close(&self, lane: LaneId) -> Result<(), Error> {
        let mut call = FILL.prepare_invoke();
        self.checked(
            call.arg(PREFIX).arg(rand::random::<u64>()).arg(lane.0).arg("").invoke_async(&mut self.connection()).await,
        )
    }

    /// Gives a lease for each wish. Gives `None`, and takes nothing, unless the directory is complete and still at `version`.
    pub async fn lease(
        &self,
        version: &str,
        wishes: impl Iterator<Item = Wish<'_>>,
    ) -> Result<Option<Vec<Leased>>, Error> {
        let mut call = LEASE.prepare_invoke();
        call.arg(PREFIX).arg(version);
        for wish in wishes {
            call.arg(wish.lane.0)
                .arg(wish.holder.0)
                .arg(wish.count)
                .arg(list(wish.tracks.iter().copied()))
                .arg(wish.bond.0)
                .arg(wish.trusted);
        }
        let mut reply = self.checked(call.invoke_async::<Vec<Value>>(&mut self.connection()).await)?.into_iter();
        let current: String = redis::from_redis_value(reply.next().unwrap_or(Value::Nil))?;
        if current.is_empty() || current != version {
            return Ok(None);
        }
        let lane = |value| {
            let (needs_refill, read_on, taken): (bool, Vec<i64>, Vec<(i64, i64)>) = redis::from_redis_value(value)?;
            Ok(Leased {
                workunits: taken.into_iter().map(|(id, track)| (WorkunitId(id), track.into())).collect(),
                read_on,
                needs_refill,
            })
        };
        reply.map(lane).collect::<Result<_, Error>>().map(Some)
    }
}

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn list(tracks: impl Iterator<Item = Track>) -> String {
    tracks.map(|track| format!("{},", i64::from(track))).collect()
}

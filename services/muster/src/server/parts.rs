//! The clients and secrets that roles are started with, made from the settings and checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, ensure};
use muster_cache::Cache;
use muster_files::{Files, Presigner};
use muster_gateway::UploadKeys;
use muster_runtime::{Address, Credentials, Local, Peer, Secret};
use muster_store::Store;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use super::settings::{Role, Settings, Tuning, read, usable};

const MIN_SECRET_BYTES: usize = 16;
/// The name in every service's certificate. Replicas are reached by address, so their own names would say nothing.
const PEER_NAME: &str = "muster";

fn strong<'a>(secret: Option<&'a Secret>, name: &str) -> anyhow::Result<&'a Secret> {
    let secret = secret.with_context(|| format!("{name} is not set"))?;
    ensure!(secret.expose().len() >= MIN_SECRET_BYTES, "{name} must have at least {MIN_SECRET_BYTES} characters");
    Ok(secret)
}

/// Makes each client when a role first asks for it, and shares it among the roles of a process.
pub struct Parts<'a> {
    settings: &'a Settings,
    tuning: &'a Tuning,
    credentials: Credentials,
    /// For the listener that other services call.
    pub inner_tls: Option<ServerTlsConfig>,
    /// Set if any role has asked for it.
    pub store: Option<Store>,
    peers: BTreeMap<Role, Peer>,
    pub local: Local,
    /// Those that are called within this process, unless they are given an address.
    local_roles: BTreeSet<Role>,
}

impl Settings {
    pub fn parts<'a>(&'a self, tuning: &'a Tuning, local_roles: BTreeSet<Role>) -> anyhow::Result<Parts<'a>> {
        let token = strong(self.service_token.first(), "MUSTER_SERVICE_TOKEN")?.clone();
        self.service_token
            .iter()
            .try_for_each(|token| strong(Some(token), "each of MUSTER_SERVICE_TOKEN").map(drop))?;
        let (inner_tls, tls) = self.peer_tls.as_deref().map(mutual_tls).transpose()?.unzip();
        Ok(Parts {
            settings: self,
            tuning,
            credentials: Credentials { token, tls },
            inner_tls,
            store: None,
            peers: BTreeMap::new(),
            local: Local::default(),
            local_roles,
        })
    }
}

fn mutual_tls(folder: &Path) -> anyhow::Result<(ServerTlsConfig, ClientTlsConfig)> {
    let identity = Identity::from_pem(read(&folder.join("tls.crt"))?, read(&folder.join("tls.key"))?);
    let authority = Certificate::from_pem(read(&folder.join("ca.crt"))?);
    let server = usable(ServerTlsConfig::new().identity(identity.clone()).client_ca_root(authority.clone()))?;
    Ok((server, ClientTlsConfig::new().identity(identity).ca_certificate(authority).domain_name(PEER_NAME)))
}

impl Parts<'_> {
    pub fn store(&mut self) -> anyhow::Result<Store> {
        let url = self.settings.database_url.as_ref().context("MUSTER_DATABASE_URL is not set")?;
        let store = self.store.take().map_or_else(|| Store::new(url.expose(), self.tuning.database_connections), Ok);
        Ok(self.store.insert(store.context("MUSTER_DATABASE_URL is not valid")?).clone())
    }

    pub fn cache(&self) -> anyhow::Result<Cache> {
        let url = self.settings.redis_url.as_ref().context("MUSTER_REDIS_URL is not set")?;
        Cache::new(url.expose()).context("MUSTER_REDIS_URL is not valid")
    }

    pub fn files(&self) -> anyhow::Result<Files> {
        let place = self.settings.files.as_ref().context("MUSTER_FILES is not set")?;
        Files::open(place).with_context(|| format!("cannot use {place}"))
    }

    pub fn presigner(&self) -> anyhow::Result<Option<Presigner>> {
        let Some(endpoint) = &self.settings.download_endpoint else { return Ok(None) };
        let place = self.settings.files.as_ref().filter(|place| Files::folder(place).is_none());
        ensure!(
            endpoint.parse::<axum::http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https"))),
            "MUSTER_DOWNLOAD_ENDPOINT must be an http:// or https:// URL"
        );
        Ok(Some(Presigner::new(place.context("MUSTER_DOWNLOAD_ENDPOINT needs MUSTER_FILES to be on S3")?, endpoint)?))
    }

    pub fn scripts(&self) -> muster_hooks::Scripts {
        muster_hooks::Scripts(self.settings.scripts.clone())
    }

    pub fn operator_token(&self) -> anyhow::Result<Secret> {
        strong(self.settings.operator_token.as_ref(), "MUSTER_OPERATOR_TOKEN").cloned()
    }

    pub fn upload_keys(&self) -> anyhow::Result<UploadKeys> {
        let keys = &self.settings.upload_keys;
        keys.iter().try_for_each(|key| strong(Some(key), "each of MUSTER_UPLOAD_KEYS").map(drop))?;
        UploadKeys::new(keys).context("MUSTER_UPLOAD_KEYS is not set")
    }

    pub fn peer(&mut self, role: Role) -> anyhow::Result<Peer> {
        if let Some(peer) = self.peers.get(&role) {
            return Ok(peer.clone());
        }
        let addresses: Vec<Address> =
            self.settings.peers.iter().filter(|peer| peer.0 == role).map(|peer| peer.1.clone()).collect();
        if addresses.is_empty() && self.local_roles.contains(&role) {
            return Peer::local(self.local.clone(), &self.credentials.token);
        }
        ensure!(!addresses.is_empty(), "MUSTER_PEERS does not say where the {0} is: add {0}=HOST:PORT", role.name());
        Ok(self.peers.entry(role).or_insert(Peer::new(&addresses, self.credentials.clone())?).clone())
    }
}

//! App versions, and the key that signs them. The server only ever verifies.

use muster_boinc::keys::PublicKey;
use muster_model::{
    AppSettings, Build, Catalogue, Digest, SigningKey, Version, VersionFile, VersionId, VersionState, Width,
};
use muster_proto::{self as proto, PublishVersionRequest, RotateKeyRequest, SetVersionStateRequest};
use tonic::{Code, Status};

use crate::{
    Api,
    apps::{app_named, own_app},
    auth::Caller,
    conventions::{check_name, invalid, not_found, refusal},
    settings,
};

const MAX_FILES: usize = 200;
const MAX_FEATURES: usize = 64;
const MAX_SLOTS: u32 = 4096;
const MAX_NUMBER: u32 = 1_000_000;
const MAX_PLAN_CLASS_BYTES: usize = 63;
/// A client takes a plan class with one of these in its name for a kind of version that Muster cannot describe.
const RESERVED_WORDS: [&str; 3] = ["vbox", "docker", "wsl"];

impl Api {
    pub(crate) async fn publish(
        &self,
        caller: &Caller,
        request: PublishVersionRequest,
    ) -> Result<proto::AppVersion, Status> {
        let key = public_key(&request.code_sign_key)?;
        own_app(app_named(&*self.catalogue.current(&self.store).await?, &request.app)?, caller)?;
        let given = self.verified(caller, request.version.unwrap_or_default(), &key).await?;
        let keys = [SigningKey { text: key.to_string(), endorsement: Vec::new() }];
        loop {
            let catalogue = self.catalogue.current(&self.store).await?;
            let app = app_named(&catalogue, &request.app)?;
            check_file_names(&given, &app.settings)?;
            let keys = if catalogue.code_sign_keys.is_empty() { &keys[..] } else { &catalogue.code_sign_keys };
            if keys.last().is_some_and(|current| current.text != key.to_string()) {
                let why = "clients trust another code-signing key: sign with that one, or rotate it";
                return Err(refusal(Code::FailedPrecondition, "WRONG_KEY", why));
            }
            let mut siblings = app
                .versions
                .iter()
                .filter(|old| (&old.platform, &old.plan_class) == (&given.platform, &given.plan_class));
            let number = match siblings.rfind(|old| given.number == 0 || given.number == old.number) {
                Some(old) if (&old.build, old.state) == (&given.build, given.state) => return Ok(to_proto(old)),
                Some(old) if given.number == 0 => old.number + 1,
                Some(old) => {
                    let why =
                        format!("version {} for {} is published already, and cannot change", old.number, old.platform);
                    return Err(refusal(Code::AlreadyExists, "VERSION_EXISTS", why));
                }
                // A new plan class must not lose to an older build merely by its number.
                None if given.number == 0 => {
                    app.versions.iter().rfind(|old| old.platform == given.platform).map_or(1, |old| old.number)
                }
                None => given.number,
            };
            let version = Version { number, ..given.clone() };
            let action =
                format!("publish {} version {number} for {} {}", app.name, version.platform, version.plan_class);
            if self
                .store
                .add_version(caller.change(action.trim_end().into()), &catalogue, keys, app.id, &version)
                .await?
            {
                return Ok(to_proto(&version));
            }
        }
    }

    async fn verified(&self, caller: &Caller, given: proto::AppVersion, key: &PublicKey) -> Result<Version, Status> {
        let state = state_from_proto(given.state());
        let proto::AppVersion { number, platform, files, plan_class, cpu_features, launched, processor, slots, .. } =
            given;
        let processor = if processor.is_empty() { Ok(Default::default()) } else { processor.parse() };
        let width =
            Width { processor: processor.map_err(|why: String| invalid("processor", why))?, slots: slots.max(1) };
        if slots > MAX_SLOTS {
            return Err(invalid("slots", format!("a task takes at most {MAX_SLOTS} cores or GPUs")));
        }
        check_name("platform", &platform)?;
        if !plan_class.is_empty() || !cpu_features.is_empty() || width != Width::default() {
            check_name("plan class", &plan_class)?;
        }
        if plan_class.len() > MAX_PLAN_CLASS_BYTES || RESERVED_WORDS.iter().any(|word| plan_class.contains(word)) {
            return Err(invalid(
                "plan_class",
                format!("a plan class has up to {MAX_PLAN_CLASS_BYTES} bytes, and none of {RESERVED_WORDS:?}"),
            ));
        }
        if !(1 + usize::from(launched)..=MAX_FILES).contains(&files.len())
            || cpu_features.len() > MAX_FEATURES
            || number > MAX_NUMBER
        {
            let why = format!(
                "a version has its program, at most {MAX_FILES} files and {MAX_FEATURES} features, and a number up to {MAX_NUMBER}"
            );
            return Err(invalid("version", why));
        }
        cpu_features.iter().try_for_each(|feature| check_name("CPU feature", feature))?;
        let digests = self.digests(caller, files.iter().map(|file| &file.sha256)).await?;
        let verify = |(position, (file, digest)): (usize, (proto::VersionFile, Digest))| {
            check_name("file name", &file.name)?;
            let executable = file.executable || position == 0;
            signed(VersionFile { name: file.name, digest, signature: file.signature.into(), executable }, key)
        };
        let files = files.into_iter().zip(digests).enumerate().map(verify).collect::<Result<_, _>>()?;
        Ok(Version {
            id: VersionId(0),
            number,
            platform,
            plan_class,
            state,
            build: Build { files, launched, cpu_features, width },
        })
    }

    pub(crate) async fn set_state(
        &self,
        caller: &Caller,
        request: SetVersionStateRequest,
    ) -> Result<Vec<proto::AppVersion>, Status> {
        let state = state_from_proto(request.state());
        let named = |version: &&Version| {
            version.number == request.number
                && (request.platform.is_empty() || version.platform == request.platform)
                && request.plan_class.as_ref().is_none_or(|class| *class == version.plan_class)
        };
        loop {
            let catalogue = self.catalogue.current(&self.store).await?;
            let app = own_app(app_named(&catalogue, &request.app)?, caller)?;
            if request.state() == proto::VersionState::Unspecified {
                return Err(invalid("state", "the state is required"));
            }
            let versions: Vec<Version> =
                app.versions.iter().filter(named).map(|version| Version { state, ..version.clone() }).collect();
            if versions.is_empty() {
                return Err(not_found("such version", request.number));
            }
            let (ids, platforms): (Vec<_>, Vec<_>) =
                versions.iter().map(|version| (version.id, &*version.platform)).unzip();
            let change = caller.change(format!(
                "make {} version {} {state:?} for {}",
                app.name,
                request.number,
                platforms.join(", ")
            ));
            if self.store.set_version_state(change, &catalogue, &ids, state).await? {
                return Ok(versions.iter().map(to_proto).collect());
            }
        }
    }

    pub(crate) async fn rotate(&self, caller: &Caller, request: RotateKeyRequest) -> Result<(), Status> {
        let signatures = request.signatures.unwrap_or_default();
        let key = public_key(&signatures.code_sign_key)?;
        loop {
            let catalogue = self.catalogue.current(&self.store).await?;
            let old = public_key(&current_key(&catalogue)?.text)?;
            if old == key {
                return Ok(());
            }
            if !old.verifies(&Digest::of(key.endorsed_text().as_bytes()).md5, &request.endorsement) {
                return Err(invalid("endorsement", "the new key is not signed by the project's current key"));
            }
            let resign = |file: &VersionFile| {
                let signature = signatures.by_md5.get(&hex::encode(file.digest.md5)).map(|bytes| bytes.to_vec());
                signed(VersionFile { signature: signature.unwrap_or_default(), ..file.clone() }, &key)
            };
            let rebuilt = |Version { id, build, .. }: &Version| {
                Ok((*id, Build { files: build.files.iter().map(resign).collect::<Result<_, _>>()?, ..build.clone() }))
            };
            let builds =
                catalogue.apps.iter().flat_map(|app| &app.versions).map(rebuilt).collect::<Result<Vec<_>, Status>>()?;
            let mut keys = catalogue.code_sign_keys.clone();
            keys.push(SigningKey { text: key.to_string(), endorsement: request.endorsement.to_vec() });
            if self
                .store
                .replace_key(caller.change("rotate the code-signing key".into()), &catalogue, &keys, &builds)
                .await?
            {
                return Ok(());
            }
        }
    }
}

pub fn current_key(catalogue: &Catalogue) -> Result<&SigningKey, Status> {
    let none =
        || refusal(Code::FailedPrecondition, "NO_KEY", "the project has no code-signing key until its first app");
    catalogue.code_sign_keys.last().ok_or_else(none)
}

fn public_key(text: &str) -> Result<PublicKey, Status> {
    text.parse().map_err(|why| invalid("code_sign_key", format!("the code-signing key is {why}")))
}

fn signed(file: VersionFile, key: &PublicKey) -> Result<VersionFile, Status> {
    match key.verifies(&file.digest.md5, &file.signature) {
        true => Ok(file),
        false => Err(invalid("signature", format!("the signature of {:?} is missing or does not verify", file.name))),
    }
}

/// The file that the client starts is not among those in the working directory.
pub fn check_file_names(version: &Version, settings: &AppSettings) -> Result<(), Status> {
    let beside = version.build.files.iter().skip(1).filter(|_| version.state != VersionState::Deprecated);
    settings::check_file_names(beside.map(|file| &*file.name).chain(settings::file_names(settings)))
}

fn state_from_proto(state: proto::VersionState) -> VersionState {
    match state {
        proto::VersionState::Unspecified | proto::VersionState::Active => VersionState::Active,
        proto::VersionState::Beta => VersionState::Beta,
        proto::VersionState::Deprecated => VersionState::Deprecated,
    }
}

pub fn to_proto(version: &Version) -> proto::AppVersion {
    let file = |file: &VersionFile| proto::VersionFile {
        name: file.name.clone(),
        sha256: file.digest.sha256.to_vec().into(),
        signature: file.signature.clone().into(),
        executable: file.executable,
    };
    let state = match version.state {
        VersionState::Active => proto::VersionState::Active,
        VersionState::Beta => proto::VersionState::Beta,
        VersionState::Deprecated => proto::VersionState::Deprecated,
    };
    proto::AppVersion {
        number: version.number,
        platform: version.platform.clone(),
        files: version.build.files.iter().map(file).collect(),
        plan_class: version.plan_class.clone(),
        cpu_features: version.build.cpu_features.clone(),
        launched: version.build.launched,
        processor: version.build.width.processor.to_string(),
        slots: version.build.width.slots,
        state: state.into(),
    }
}

//! App versions, and the key that signs them. The server only ever verifies.

use muster_boinc::keys::PublicKey;
use muster_model::{AppSettings, Build, Catalogue, Digest, SigningKey, Version, VersionFile, VersionId, VersionState};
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

const MAX_NUMBER: u32 = 1_000_000;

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
            let given = Version { processor: processor_of(&given, &catalogue)?, ..given.clone() };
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
        let proto::AppVersion { number, platform, files, plan_class, launched, variant, options, .. } = given;
        let options = options.unwrap_or_default();
        if !options.file_prefix.is_empty() {
            check_name("file_prefix", &options.file_prefix)?;
        }
        check_name("platform", &platform)?;
        if variant && (launched || !["intel", "arm"].contains(&&*platform)) || platform == "anonymous" {
            return Err(invalid(
                "platform",
                "a variant is for \"intel\" or \"arm\" and has no launcher, and no version is for \"anonymous\"",
            ));
        }
        if !(1 + usize::from(launched)..=MAX_FILES).contains(&files.len()) || number > MAX_NUMBER {
            return Err(invalid(
                "version",
                format!("a version has its program, at most {MAX_FILES} files, and a number up to {MAX_NUMBER}"),
            ));
        }
        let digests = self.digests(caller, files.iter().map(|file| &file.sha256)).await?;
        let verify = |(position, (file, digest)): (usize, (proto::VersionFile, Digest))| {
            if position == 0 {
                check_name("file name", &file.name)?;
            }
            let executable = file.executable || position == 0 && !variant;
            signed(VersionFile { name: file.name, digest, signature: file.signature.into(), executable }, key)
        };
        let files = files.into_iter().zip(digests).enumerate().map(verify).collect::<Result<_, _>>()?;
        Ok(Version {
            id: VersionId(0),
            number,
            platform,
            plan_class,
            state,
            build: Build { files, launched, variant, options },
            processor: Default::default(),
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
            if state != VersionState::Deprecated {
                versions.iter().try_for_each(|version| processor_of(version, &catalogue).map(drop))?;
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

fn processor_of(version: &Version, view: &muster_store::catalogue::View) -> Result<muster_model::Processor, Status> {
    let undefined = || {
        let why = format!(
            "the plan class {:.80?} is not defined: see `muster policy classes`, or add it to the policy",
            version.plan_class
        );
        refusal(Code::FailedPrecondition, "UNKNOWN_PLAN_CLASS", why)
    };
    view.rulebook.classes.get(&version.plan_class).map(|class| class.processor()).ok_or_else(undefined)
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
    let in_folder =
        |name: &&str| name.contains('/') && version.build.launched && version.state != VersionState::Deprecated;
    if let Some(name) =
        version.build.files.iter().map(|file| &*file.name).chain(settings::file_names(settings)).find(in_folder)
    {
        return Err(invalid(
            "file name",
            format!("{name:?} lies in a folder, which only a BOINC-aware program's files can"),
        ));
    }
    let beside = version
        .build
        .files
        .iter()
        .skip((!version.build.variant).into())
        .filter(|_| version.state != VersionState::Deprecated);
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
        variant: version.build.variant,
        launched: version.build.launched,
        options: Some(version.build.options.clone()),
        processor: version.processor.to_string(),
        state: state.into(),
        ..Default::default()
    }
}

//! Apps and their signed versions.

use muster_boinc::keys::PublicKey;
use muster_model::{App, Catalogue, Version, VersionFile, check_plain_name};
use muster_proto::{
    self as proto, GetAppRequest, GetAppResponse, PublishVersionRequest, PublishVersionResponse, PutAppRequest,
    PutAppResponse, app_service_server::AppService,
};
use muster_store::catalogue::NewVersion;
use tonic::{Request, Response, Status};

use crate::{Answer, Api, invalid, settings};

const MAX_VERSION_FILES: usize = 200;

pub fn app_named<'a>(catalogue: &'a Catalogue, name: &str) -> Result<&'a App, Status> {
    catalogue.app_named(name).ok_or_else(|| Status::not_found(format!("there is no app named {name:?}")))
}

#[tonic::async_trait]
impl AppService for Api {
    async fn put_app(&self, request: Request<PutAppRequest>) -> Answer<PutAppResponse> {
        let app = self.authorize(request)?.app.unwrap_or_default();
        let name = app.name.clone();
        check_plain_name("the app name", &name).map_err(invalid)?;
        let settings = settings::from_proto(app)?;
        self.store.put_app(&name, &settings).await?;
        Ok(Response::new(PutAppResponse { app: Some(settings::to_proto(&name, &settings)) }))
    }

    async fn get_app(&self, request: Request<GetAppRequest>) -> Answer<GetAppResponse> {
        let name = self.authorize(request)?.name;
        let catalogue = self.catalogue.current(&self.store).await?;
        let app = app_named(&catalogue, &name)?;
        let versions = app.versions.iter().map(version_to_proto).collect();
        Ok(Response::new(GetAppResponse { app: Some(settings::to_proto(&app.name, &app.settings)), versions }))
    }

    async fn publish_version(&self, request: Request<PublishVersionRequest>) -> Answer<PublishVersionResponse> {
        let PublishVersionRequest { app, version, code_sign_key } = self.authorize(request)?;
        let proto::AppVersion { platform, files, .. } = version.unwrap_or_default();
        check_plain_name("the platform", &platform).map_err(invalid)?;
        let key: PublicKey = code_sign_key.parse().map_err(|why| invalid(format!("the code-signing key is {why}")))?;
        let files = self.verified(files, &key).await?;
        // Each pass either finds the version or adds it. It is repeated until one finds it.
        loop {
            let catalogue = self.catalogue.current(&self.store).await?;
            let app = app_named(&catalogue, &app)?;
            settings::check_file_names(
                files.iter().map(|file| &*file.name).chain(settings::file_names(&app.settings)),
            )?;
            if catalogue.code_sign_key.as_ref().is_some_and(|pinned| *pinned != key.to_string()) {
                return Err(Status::failed_precondition(
                    "clients trust another code-signing key: sign with the one used before",
                ));
            }
            let newest = app.versions.iter().rfind(|version| version.platform == platform);
            if let Some(version) = newest.filter(|version| version.files == files) {
                return Ok(Response::new(PublishVersionResponse { version: Some(version_to_proto(version)) }));
            }
            let number = app.versions.last().map_or(1, |version| version.number + 1);
            let version = NewVersion { app: app.id, number, platform: &platform, files: &files };
            self.store.add_version(catalogue.generation, &key.to_string(), version).await?;
        }
    }
}

impl Api {
    async fn verified(&self, files: Vec<proto::VersionFile>, key: &PublicKey) -> Result<Vec<VersionFile>, Status> {
        if !(1..=MAX_VERSION_FILES).contains(&files.len()) {
            return Err(invalid(format!("a version needs 1 to {MAX_VERSION_FILES} files")));
        }
        let digests = self.digests(files.iter().map(|file| &file.sha256)).await?;
        let verify = |(position, (file, digest)): (usize, (proto::VersionFile, muster_model::Digest))| {
            if !key.verifies(&digest.md5, &file.signature) {
                return Err(invalid(format!("the signature of {:?} does not verify", file.name)));
            }
            Ok(VersionFile {
                name: file.name,
                digest,
                signature: file.signature.into(),
                executable: file.executable || position == 0,
            })
        };
        files.into_iter().zip(digests).enumerate().map(verify).collect()
    }
}

fn version_to_proto(version: &Version) -> proto::AppVersion {
    let file = |file: &VersionFile| proto::VersionFile {
        name: file.name.clone(),
        sha256: file.digest.sha256.to_vec().into(),
        signature: file.signature.clone().into(),
        executable: file.executable,
    };
    proto::AppVersion {
        number: version.number,
        platform: version.platform.clone(),
        files: version.files.iter().map(file).collect(),
    }
}

//! Apps. Each change is checked against a snapshot of the catalogue, and starts over if that has moved on.

use muster_model::{App, AppId, Catalogue, Earner, Earnings, Outcome, Scope, Version};
use muster_proto::{app_service_server::AppService, *};
use tonic::{Code, Request, Response, Status};

use crate::{
    Api,
    auth::Caller,
    conventions::{Answer, check_name, not_found, page, paged, refusal},
    hooks, settings, versions,
};

pub fn app_named<'a>(catalogue: &'a Catalogue, name: &str) -> Result<&'a App, Status> {
    catalogue.app_named(name).ok_or_else(|| not_found("app", name))
}

pub fn own_app<'a>(app: &'a App, caller: &Caller) -> Result<&'a App, Status> {
    match caller.principal.controls(app.owner_id) {
        true => Ok(app),
        false => {
            Err(refusal(Code::PermissionDenied, "NOT_OWNER", format!("the app {:?} is another submitter's", app.name)))
        }
    }
}

#[tonic::async_trait]
impl AppService for Api {
    async fn put_app(&self, request: Request<PutAppRequest>) -> Answer<PutAppResponse> {
        let (caller, PutAppRequest { app, update_mask }) = self.authorize(request, &[Scope::Apps]).await?;
        let given = app.unwrap_or_default();
        check_name("app name", &given.name)?;
        loop {
            let catalogue = self.catalogue.current(&self.store).await?;
            let old = catalogue.app_named(&given.name).map(|app| own_app(app, &caller)).transpose()?;
            let new = settings::merged(old.map(|app| &app.settings), given.clone(), update_mask.as_ref())?;
            let before = old.map(|app| hooks::privileged(&app.settings)).unwrap_or_default();
            if hooks::privileged(&new).iter().zip(before).any(|(new, old)| !new.is_empty() && *new != old) {
                caller.needs(&[Scope::Admin])?;
            }
            for version in old.iter().flat_map(|app| &app.versions) {
                versions::check_file_names(version, &new)?;
            }
            let change = caller.change(format!("put app {}", given.name));
            if old.is_some_and(|app| app.settings == new)
                || self.store.put_app(change, &catalogue, &given.name, &new).await?
            {
                return Ok(Response::new(PutAppResponse { app: Some(settings::to_proto(&given.name, &new)) }));
            }
        }
    }

    async fn get_app(&self, request: Request<GetAppRequest>) -> Answer<GetAppResponse> {
        let (_, GetAppRequest { name }) = self.authorize(request, &[Scope::Read]).await?;
        let catalogue = self.catalogue.current(&self.store).await?;
        let app = app_named(&catalogue, &name)?;
        let outcomes =
            self.store.version_outcomes(&Vec::from_iter(app.versions.iter().map(|version| version.id))).await?;
        let with_record = |version: &Version| {
            let count = |outcome| outcomes.get(&(version.id, outcome)).map_or(0, |copies| *copies as u64);
            AppVersion {
                valid_copies: count(Outcome::Valid),
                invalid_copies: count(Outcome::Invalid) + count(Outcome::HostFault),
                failed_copies: count(Outcome::Error),
                late_copies: count(Outcome::TimedOut),
                ..versions::to_proto(version)
            }
        };
        let versions = app.versions.iter().map(with_record).collect();
        let (credit, recent_credit) =
            Earnings::shown(self.store.earnings(Earner::App, app.id.0).await?, muster_runtime::unix_time());
        Ok(Response::new(GetAppResponse {
            app: Some(settings::to_proto(&app.name, &app.settings)),
            versions,
            credit,
            recent_credit,
        }))
    }

    async fn list_apps(&self, request: Request<ListAppsRequest>) -> Answer<ListAppsResponse> {
        let (_, request) = self.authorize(request, &[Scope::Read]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let catalogue = self.catalogue.current(&self.store).await?;
        let rows = catalogue
            .apps
            .iter()
            .filter(|app| app.id != AppId::TRANSFERS && Some(app.id.0) > page.after)
            .take(page.limit as usize)
            .collect();
        let (apps, next_page_token) =
            paged(page, rows, |app| app.id.0, |app| settings::to_proto(&app.name, &app.settings));
        Ok(Response::new(ListAppsResponse { apps, next_page_token }))
    }

    async fn publish_version(&self, request: Request<PublishVersionRequest>) -> Answer<PublishVersionResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Apps]).await?;
        Ok(Response::new(PublishVersionResponse { version: Some(self.publish(&caller, request).await?) }))
    }

    async fn set_version_state(&self, request: Request<SetVersionStateRequest>) -> Answer<SetVersionStateResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Apps]).await?;
        Ok(Response::new(SetVersionStateResponse { versions: self.set_state(&caller, request).await? }))
    }

    async fn get_signatures(&self, request: Request<GetSignaturesRequest>) -> Answer<GetSignaturesResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        let catalogue = self.catalogue.current(&self.store).await?;
        let files = catalogue.apps.iter().flat_map(|app| &app.versions).flat_map(|version| &version.build.files);
        let by_md5 = files.map(|file| (hex::encode(file.digest.md5), file.signature.clone().into())).collect();
        let signatures = Signatures { code_sign_key: versions::current_key(&catalogue)?.text.clone(), by_md5 };
        Ok(Response::new(GetSignaturesResponse { signatures: Some(signatures) }))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Answer<RotateKeyResponse> {
        let (caller, request) = self.authorize(request, &[Scope::Admin]).await?;
        self.rotate(&caller, request).await.map(|()| Response::new(RotateKeyResponse {}))
    }
}

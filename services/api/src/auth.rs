//! Who may call the public services.

use muster_runtime::server::bearer;
use tonic::{Request, Status};

use crate::Api;

impl Api {
    /// The message of a call that carries the operator's token.
    pub(crate) fn authorize<T>(&self, request: Request<T>) -> Result<T, Status> {
        match bearer(request.metadata()) {
            Some(token) if self.operator_token.matches(token) => Ok(request.into_inner()),
            Some(_) => Err(Status::unauthenticated("the token is not valid")),
            None => Err(Status::unauthenticated("this call needs a token, as `authorization: Bearer TOKEN`")),
        }
    }
}

//! What keeps pages safe in a browser.

use std::time::Duration;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{HeaderMap, HeaderValue, header::*},
    middleware::map_response,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use cookie::{Cookie, SameSite};
use tower_http::csrf::CsrfLayer;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const MAX_FORM_BYTES: usize = 64 << 10;

/// Adds the assets, refuses forms that other sites post, and has browsers run nothing but our one script.
pub fn guarded<S: Clone + Send + Sync + 'static>(pages: Router<S>) -> Router<S> {
    let asset = |kind, content| get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=600")], content));
    pages
        .route("/style.css", asset("text/css", include_str!("../assets/style.css")))
        .route("/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route_layer(CsrfLayer::new())
        .route_layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .route_layer(map_response(with_headers))
}

async fn with_headers(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// It has no path, so a browser keeps it to the site's folder.
pub struct SessionCookie {
    name: &'static str,
    pub lifetime: Duration,
}

impl SessionCookie {
    // The api ends its sessions after the same times.
    pub const CONSOLE: Self = Self { name: "muster_console", lifetime: Duration::from_secs(12 * 3600) };
    pub const VOLUNTEER: Self = Self { name: "muster_session", lifetime: Duration::from_secs(30 * 86_400) };

    pub fn read(&self, headers: &HeaderMap) -> Option<String> {
        let mut cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(Cookie::split_parse)
            .flatten();
        cookies.find(|cookie| cookie.name() == self.name).map(|cookie| cookie.value().to_owned())
    }

    /// Sets it, or with no `secret` removes it, and leads to the page `next`.
    pub fn set(&self, secret: &str, is_https: bool, next: &str) -> Response {
        let seconds = if secret.is_empty() { 0 } else { self.lifetime.as_secs() as i64 };
        let cookie = Cookie::build((self.name, secret))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(is_https)
            .max_age(cookie::time::Duration::seconds(seconds));
        ([(SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
    }
}

//! What the console and the volunteers' pages share: the frame, its assets, the guards, and figures in words.
//!
//! All pages of a site lie in one folder and link to each other relatively, so a site works under any prefix.

mod format;
mod guard;
pub mod zip;

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
pub use format::{Figure, Moment, span};
pub use guard::{SessionCookie, guarded};
use tonic::{Code, Status};

/// A line above a page's content.
pub enum Notice {
    Done(String),
    Problem(String),
}

#[derive(Default, Template)]
#[template(path = "frame.html")]
pub struct Frame<'a> {
    pub site: &'a str,
    pub title: &'a str,
    /// Each with its label.
    pub links: &'a [(&'a str, &'a str)],
    pub is_logged_in: bool,
    /// The link that this page comes under.
    pub section: &'a str,
    /// Markup for the head.
    pub head: &'a str,
    pub notice: Option<Notice>,
    /// Markup.
    pub body: String,
}

impl Frame<'_> {
    pub fn around(self, body: impl Template) -> Response {
        let page = body.render().and_then(|body| Frame { body, ..self }.render());
        page.map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }

    /// The page for a call that has failed.
    pub fn failure(self, status: &Status) -> Response {
        let code = http_code(status);
        let title = match code {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Not available",
            _ => "That cannot be done",
        };
        (code, Frame { title, ..self }.around(Failure { title, text: sentence(status) })).into_response()
    }
}

#[derive(Template)]
#[template(source = "<h1>{{ title }}</h1>\n<p role=\"alert\">{{ text }}</p>", ext = "html")]
struct Failure {
    title: &'static str,
    text: String,
}

pub fn http_code(status: &Status) -> StatusCode {
    match status.code() {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unauthenticated | Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::InvalidArgument | Code::AlreadyExists | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// A refusal's message as a sentence. What is said of an outage could name inner addresses, and is not shown.
pub fn sentence(status: &Status) -> String {
    if http_code(status).is_server_error() {
        return "The project is busy or down for maintenance. Try again soon.".into();
    }
    let mut letters = status.message().trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

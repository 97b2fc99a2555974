//! What all public RPCs do alike: errors with details, pages, field masks, times and streams.

use std::collections::HashMap;

use muster_store::Page;
use prost_types::{FieldMask, Timestamp};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Response, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;

pub type Answer<T> = Result<Response<T>, Status>;

/// The request's `field` is wrong.
pub fn invalid(field: &str, why: impl ToString) -> Status {
    let why = why.to_string();
    Status::with_error_details(Code::InvalidArgument, &why, ErrorDetails::with_bad_request_violation(field, &why))
}

pub fn not_found(kind: &str, name: impl std::fmt::Debug) -> Status {
    let name: String = format!("{name:?}").chars().take(220).collect();
    let details = ErrorDetails::with_resource_info(kind, name.trim_matches('"'), "", "");
    Status::with_error_details(Code::NotFound, format!("there is no {kind} {name}"), details)
}

/// A refusal that a program can tell by its `reason`.
pub fn refusal(code: Code, reason: &str, why: impl Into<String>) -> Status {
    Status::with_error_details(code, why, ErrorDetails::with_error_info(reason, "muster", HashMap::new()))
}

/// Checks free text that is to be stored or looked up.
pub fn check_text(field: &str, text: &str, max_bytes: usize) -> Result<(), Status> {
    if text.len() > max_bytes || text.contains(char::is_control) {
        return Err(invalid(
            field,
            format!("the {field} may have at most {max_bytes} bytes, and no control characters"),
        ));
    }
    Ok(())
}

/// The same for text of several lines.
pub fn check_prose(field: &str, text: &str, max_bytes: usize) -> Result<(), Status> {
    check_text(field, &text.replace(['\r', '\n', '\t'], " "), max_bytes)
}

pub fn check_name(field: &'static str, name: &str) -> Result<(), Status> {
    muster_model::check_plain_name(field, name).map_err(|why| invalid(field, why))
}

pub fn position(field: &str, token: &str) -> Result<Option<i64>, Status> {
    let parse = |token: &str| token.parse().ok().filter(|at| (0..1 << 62).contains(at));
    let given = Some(token).filter(|token| !token.is_empty());
    given
        .map(|token| parse(token).ok_or_else(|| invalid(field, format!("the {field} is not one that this call gave"))))
        .transpose()
}

pub fn page(size: u32, token: &str) -> Result<Page, Status> {
    let limit = if size == 0 { DEFAULT_PAGE_SIZE } else { size.min(MAX_PAGE_SIZE) };
    Ok(Page { after: position("page_token", token)?, limit: limit.into() })
}

/// A page's rows as messages, and the token for the next page.
pub fn paged<Row, Message>(
    page: Page,
    rows: Vec<Row>,
    id: impl Fn(&Row) -> i64,
    message: impl Fn(Row) -> Message,
) -> (Vec<Message>, String) {
    let last = rows.last().filter(|_| rows.len() as i64 == page.limit).map(|row| id(row).to_string());
    (rows.into_iter().map(message).collect(), last.unwrap_or_default())
}

/// For each of `fields`, whether the mask names it or a message that holds it. No mask names them all.
pub fn masked<const N: usize>(mask: Option<&FieldMask>, fields: [&str; N]) -> Result<[bool; N], Status> {
    let Some(mask) = mask else { return Ok([true; N]) };
    let covers =
        |path: &str, field: &str| field.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    match mask.paths.iter().find(|path| !fields.iter().any(|field| covers(path, field))) {
        Some(path) => {
            Err(invalid("update_mask", format!("the mask may name {}, but not {path:.80?}", fields.join(", "))))
        }
        None => Ok(fields.map(|field| mask.paths.iter().any(|path| covers(path, field)))),
    }
}

pub fn timestamp(unix_time: f64) -> Option<Timestamp> {
    Some(Timestamp { seconds: unix_time as i64, nanos: 0 })
}

pub type Outflow<T> = ReceiverStream<Result<T, Status>>;

pub struct Outlet<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Outlet<T> {
    pub async fn send(&self, message: T) -> Result<(), Status> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the caller has gone"))
    }
}

/// A stream of what `produce` sends, which is stopped when the caller goes.
pub fn stream<T: Send + 'static, Fut>(produce: impl FnOnce(Outlet<T>) -> Fut) -> Answer<Outflow<T>>
where
    Fut: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let producing = produce(Outlet(sender.clone()));
    tokio::spawn(async move {
        let outcome = tokio::select! { outcome = producing => outcome, () = sender.closed() => Ok(()) };
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    Ok(Response::new(ReceiverStream::new(receiver)))
}

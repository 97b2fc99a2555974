//! Log lines as JSON objects, with the ids of the trace that each belongs to.

use std::{fmt, time::SystemTime};

use opentelemetry::trace::TraceContextExt;
use serde_json::json;
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub struct JsonLines;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for JsonLines {
    fn format_event(&self, _: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        let (time, about) = (humantime::format_rfc3339_micros(SystemTime::now()), event.metadata());
        let mut line = json!({"time": time.to_string(), "level": about.level().as_str(), "topic": about.target()});
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| line[field.name()] = format!("{value:?}").into());
        let span = opentelemetry::Context::map_current(|context| context.span().span_context().clone());
        if span.is_valid() {
            (line["trace_id"], line["span_id"]) =
                (span.trace_id().to_string().into(), span.span_id().to_string().into());
        }
        writeln!(writer, "{line}")
    }
}

//! Logs, and traces that follow a request through every service.

use std::{
    collections::HashMap,
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering},
};

use opentelemetry::{
    KeyValue,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tonic::metadata::{MetadataKey, MetadataMap};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
pub use tracing_subscriber::filter::Targets;
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, dynamic_filter_fn, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::json_log::JsonLines;

const TRACEPARENT: &str = "traceparent";
static FINISHED: AtomicBool = AtomicBool::new(false);

/// Holds the traces that have yet to be exported.
pub struct Telemetry(Option<SdkTracerProvider>);

fn tracer_provider(service: &str) -> anyhow::Result<Option<SdkTracerProvider>> {
    let setting = |name: &str| std::env::var(name).unwrap_or_default().to_lowercase();
    let has_collector = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .iter()
        .any(|name| !setting(name).is_empty());
    if !has_collector || setting("OTEL_SDK_DISABLED") == "true" || setting("OTEL_TRACES_EXPORTER") == "none" {
        return Ok(None);
    }
    let mut resource = Resource::builder();
    if setting("OTEL_SERVICE_NAME").is_empty() && !setting("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=") {
        resource = resource.with_service_name(service.to_owned());
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().build()?;
    Ok(Some(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build()))
}

/// Logs to standard error. Spans cost nothing unless the `OTEL_` variables name a collector.
pub fn init(service: &str, levels: Targets, as_json: bool) -> anyhow::Result<Telemetry> {
    let provider = tracer_provider(service)?;
    let traces = provider.as_ref().map(|provider| {
        let ours = Targets::new().with_target("muster", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("muster")).with_filter(ours)
    });
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let lines = if as_json {
        lines.event_format(JsonLines).boxed()
    } else {
        lines.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    let logs = lines.with_filter(
        levels
            .and(filter_fn(|metadata| metadata.is_event()))
            .and(dynamic_filter_fn(|_, _| !FINISHED.load(Ordering::Relaxed))),
    );
    let registry = tracing_subscriber::registry().with(logs);
    match traces {
        Some(traces) => registry.with(traces).try_init()?,
        None => registry.try_init()?,
    }
    Ok(Telemetry(provider))
}

impl Telemetry {
    /// Also ends the log, since what background loops meet while their servers stop is no news.
    pub async fn flush(self) {
        FINISHED.store(true, Ordering::Relaxed);
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown()).await;
        }
    }
}

/// Puts the current span in an outgoing call, as W3C trace context.
pub(crate) fn inject(metadata: &mut MetadataMap) {
    struct Outgoing<'a>(&'a mut MetadataMap);
    impl Injector for Outgoing<'_> {
        fn set(&mut self, key: &str, value: String) {
            if let (Ok(key), Ok(value)) = (MetadataKey::from_bytes(key.as_bytes()), value.parse()) {
                self.0.insert(key, value);
            }
        }
    }
    let span = Span::current();
    if !span.is_disabled() {
        TraceContextPropagator::new().inject_context(&span.context(), &mut Outgoing(metadata));
    }
}

/// The span of an incoming call, under its caller's.
pub(crate) fn span_of_call<Body>(request: &http::Request<Body>) -> Span {
    struct Incoming<'a>(&'a http::HeaderMap);
    impl Extractor for Incoming<'_> {
        fn get(&self, key: &str) -> Option<&str> {
            self.0.get(key)?.to_str().ok()
        }
        fn keys(&self) -> Vec<&str> {
            self.0.keys().map(http::HeaderName::as_str).collect()
        }
    }
    let method = request.uri().path().trim_start_matches('/');
    let span = tracing::info_span!("call", otel.name = method, otel.kind = "server");
    if !span.is_disabled() {
        let _ = span.set_parent(TraceContextPropagator::new().extract(&Incoming(request.headers())));
    }
    span
}

/// The current span, in a form that can be stored for [`link`]. Empty if nothing is traced.
pub fn current() -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(TRACEPARENT).unwrap_or_default()
}

/// Says that the current span works on a workunit, and links it to the span that submitted that.
pub fn link(submission: &str, workunit: i64) {
    if !submission.is_empty() {
        let found =
            TraceContextPropagator::new().extract(&HashMap::from([(TRACEPARENT.to_owned(), submission.to_owned())]));
        let attributes = vec![KeyValue::new("muster.workunit", workunit)];
        Span::current().add_link_with_attributes(found.span().span_context().clone(), attributes);
    }
}

/// Shared work goes on under the first of these spans. The others are linked to it.
pub(crate) fn leader<'a>(mut spans: impl Iterator<Item = &'a Span>) -> Option<Span> {
    let first = spans.next()?;
    if !first.is_disabled() {
        let context = first.context();
        spans.for_each(|span| span.add_link(context.span().span_context().clone()));
    }
    Some(first.clone())
}

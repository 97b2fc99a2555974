//! Logs, and traces that follow a request through every service.

use std::{
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering},
};

use opentelemetry::{
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::TracerProvider,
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

static FINISHED: AtomicBool = AtomicBool::new(false);

/// Holds the traces that have yet to be exported.
pub struct Telemetry(Option<SdkTracerProvider>);

/// Logs to standard error. Spans cost nothing unless `OTEL_EXPORTER_OTLP_ENDPOINT` names a collector.
pub fn init(service: &str, levels: Targets) -> anyhow::Result<Telemetry> {
    let provider = match std::env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT") {
        Some(_) => Some(
            SdkTracerProvider::builder()
                .with_batch_exporter(opentelemetry_otlp::SpanExporter::builder().with_tonic().build()?)
                .with_resource(Resource::builder().with_service_name(service.to_owned()).build())
                .build(),
        ),
        None => None,
    };
    let traces = provider.as_ref().map(|provider| {
        let ours = Targets::new().with_target("muster", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("muster")).with_filter(ours)
    });
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_filter(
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
pub(crate) fn span_of_call(request: &http::Request<()>) -> Span {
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

//! Health and metrics over HTTP. Neither names a path.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use livesync::ErrorKind;
use livesync::daemon::{Health, Live, SyncState};
use tokio::net::TcpListener;

use crate::failure::{Failure, Result};

pub async fn start(address: SocketAddr, live: Arc<Live>) -> Result<()> {
    if !address.ip().is_loopback() {
        return Err(Failure::usage(
            "--metrics takes a loopback address, such as 127.0.0.1:9184, since it has no authentication",
        ));
    }
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| Failure::new(ErrorKind::Other, format!("could not listen on {address}: {error}")))?;
    tracing::info!("health and metrics at http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let live = live.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &live.health())))
            });
            tokio::spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    Ok(())
}

fn answer(path: &str, health: &Health) -> Response<String> {
    let (status, kind, body) = match path {
        "/health" => {
            let status = if health.state == SyncState::Online {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            (
                status,
                "application/json",
                format!("{}\n", serde_json::json!(Health { reason: None, room: None, ..health.clone() })),
            )
        }
        "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4", metrics(health)),
        _ => (StatusCode::NOT_FOUND, "text/plain", "try /health or /metrics\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn metrics(health: &Health) -> String {
    let in_step_at = health.in_step_at.unwrap_or(0).unsigned_abs() / 1000;
    let metrics = [
        ("online", "gauge", "Whether the daemon is syncing.", u64::from(health.state == SyncState::Online)),
        ("last_in_step_timestamp_seconds", "gauge", "When it was last in step with the server.", in_step_at),
        ("problems", "gauge", "Paths that need attention.", health.problems as u64),
        ("sent_total", "counter", "Files uploaded, reconciled or deleted on the server.", health.sent),
        ("received_total", "counter", "Files written or removed here.", health.received),
        ("failures_total", "counter", "Rounds that failed.", health.failures),
        (
            "hook_failing",
            "gauge",
            "Whether the hook's last run failed.",
            health.hook_failure.is_some().into(),
        ),
        ("hook_failures_total", "counter", "Runs of the hook that failed.", health.hook_failures),
    ];
    metrics
        .map(|(name, kind, help, value)| {
            format!("# HELP livesync_{name} {help}\n# TYPE livesync_{name} {kind}\nlivesync_{name} {value}\n")
        })
        .concat()
}

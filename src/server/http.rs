//! `/health` and `/metrics`, for whatever watches the server. Each connection gets one reply.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::ACCEPT_PAUSE;
use crate::error::Result;
use crate::policy;
use crate::services::Services;
use crate::state::briefly;

const AT_ONCE: usize = 64;
const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
const REQUEST_TIME: Duration = Duration::from_secs(15);

pub async fn serve(services: Arc<Services>, listener: TcpListener) -> Infallible {
    let mut replies = JoinSet::new();
    loop {
        while replies.len() >= AT_ONCE {
            replies.join_next().await;
        }
        match listener.accept().await {
            Ok((socket, _)) => {
                drop(replies.spawn(tokio::time::timeout(REQUEST_TIME, answer(services.clone(), socket))))
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(services: Arc<Services>, mut socket: TcpStream) -> Result<()> {
    let (mut bytes, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    let target = loop {
        let (read, mut headers) = (socket.read(&mut bytes[length..]).await?, [httparse::EMPTY_HEADER; MAX_HEADERS]);
        length += read;
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) if read > 0 => {}
            Ok(httparse::Status::Complete(_)) => {
                break request.method.zip(request.path.and_then(|path| path.split('?').next()));
            }
            _ => break None,
        }
    };
    let body = match target {
        None => Err(StatusCode::BAD_REQUEST),
        Some(("GET" | "HEAD", "/health")) => {
            services.state.check_writable().await.map(|()| "ok\n".to_owned()).or(Err(StatusCode::SERVICE_UNAVAILABLE))
        }
        Some(("GET" | "HEAD", "/metrics")) => {
            briefly(metrics(&services)).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
        }
        Some(("GET" | "HEAD", _)) => Err(StatusCode::NOT_FOUND),
        Some(_) => Err(StatusCode::METHOD_NOT_ALLOWED),
    };
    let (status, body) = body.map_or_else(|status| (status, format!("{status}\n")), |body| (StatusCode::OK, body));
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if matches!(target, Some(("HEAD", _))) { "" } else { &body };
    socket.write_all([&head, body].concat().as_bytes()).await?;
    Ok(socket.shutdown().await?)
}

/// In Prometheus's text format.
async fn metrics(services: &Services) -> Result<String> {
    let state = &services.state.impatient();
    let (outcomes, usage, mut page) =
        (state.outcomes(services.oldest_history_ms()).await?, &services.engine.swap.usage, String::new());
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        let _ = writeln!(page, "# HELP icewright_{name} {help}\n# TYPE icewright_{name} gauge");
        samples.iter().for_each(|(labels, value)| _ = writeln!(page, "icewright_{name}{labels} {value}"));
    };
    let label = |table: &str| {
        format!("{{table=\"{}\"}}", table.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let (one, seconds) = (|value: f64| vec![(String::new(), value)], |ms: i64| ms as f64 / 1000.0);
    let successes =
        outcomes.iter().filter_map(|(table, outcomes)| Some((label(table), seconds(outcomes.last_success_ms?))));
    gauge("table_last_success_timestamp_seconds", "When the table's maintenance last succeeded.", successes.collect());
    let failures = outcomes.iter().map(|(table, outcomes)| (label(table), outcomes.failures_in_a_row as f64));
    gauge(
        "table_failures_in_a_row",
        "The most failures in a row of one operation. A catalog's name alone is a data source that cannot be listed.",
        failures.collect(),
    );
    gauge("optimization_enabled", "Whether policies are on.", one(u8::from(policy::is_on(state).await?).into()));
    gauge(
        "scheduler_last_pass_timestamp_seconds",
        "When this server last looked for due work.",
        one(seconds(services.last_pass_ms.load(Relaxed))),
    );
    gauge("jobs_running", "This server's jobs.", one(services.jobs.list().len() as f64));
    gauge("swap_bytes", "The size of this server's swap files.", one(usage.disk_bytes.load(Relaxed) as f64));
    gauge("swap_open_files", "The swap files that this server holds open.", one(usage.open_files.load(Relaxed) as f64));
    Ok(page)
}

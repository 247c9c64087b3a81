//! A loopback HTTP proxy in front of one server.
//!
//! It is a reverse proxy and a forward proxy at once: whatever host a request or `CONNECT` names, it goes to that
//! one server.

use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::{Method, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

/// How far answers may run ahead of their rate. Timers are too coarse to pace each row.
const QUEUE: Duration = Duration::from_millis(5);

/// A request with its whole body. A compressed one has been inflated, and carries a [`Compressed`] extension.
pub type Request = hyper::Request<Bytes>;

/// Marks a request that came compressed.
#[derive(Clone)]
pub struct Compressed;

/// What becomes of one request.
pub enum Verdict {
    /// It reaches the server, and the answer comes back.
    Forward,
    /// The proxy answers by itself.
    Answer(Response<Bytes>),
    /// The connection closes before the server sees it.
    HangUp,
    /// The connection closes after this many bytes of the answer's body, unless that is all of it.
    CutAfter(usize),
    /// The same, but the connection stays open and silent.
    StallAfter(usize),
}

impl Verdict {
    /// An answer of the proxy's own.
    pub fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Self {
        let response = Response::builder().status(status);
        let response =
            headers.iter().fold(response, |response, (name, value)| response.header(*name, *value));
        Self::Answer(response.body(body.into()).expect("the status and headers are valid"))
    }
}

/// The proxy. It forwards everything until it is given a rule, and stops when it is dropped.
pub struct Proxy {
    address: String,
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
}

type Rule = Arc<dyn Fn(&mut Request) -> Verdict + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

struct Shared {
    upstream: String,
    client: Client<HttpConnector, Full<Bytes>>,
    rule: Mutex<Option<Rule>>,
    round_trip: Mutex<Duration>,
    /// The bytes a second that all answers share, and when those that are under way will have passed.
    pace: Mutex<Option<(f64, Instant)>>,
    requests: AtomicUsize,
    sent: AtomicUsize,
    answered: AtomicUsize,
    disconnect: Notify,
}

impl Proxy {
    /// Listens on a free port, in front of the server at `host:port`.
    pub fn start(upstream: &str) -> io::Result<Self> {
        Self::listen(upstream, None)
    }

    /// The same, speaking TLS to its clients.
    pub fn start_tls(upstream: &str, config: ServerConfig) -> io::Result<Self> {
        Self::listen(upstream, Some(Arc::new(config).into()))
    }

    fn listen(upstream: &str, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?.to_string();
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let (rule, round_trip, pace, requests, sent, answered, disconnect) = Default::default();
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            client,
            rule,
            round_trip,
            pace,
            requests,
            sent,
            answered,
            disconnect,
        });
        runtime.spawn(shared.clone().accept(listener, tls));
        Ok(Self { address, shared, runtime: Some(runtime) })
    }

    /// Its `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// How many requests have arrived.
    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::SeqCst)
    }

    /// The bytes in the bodies of all requests, and of all the server's answers, as they travelled.
    pub fn bytes(&self) -> (usize, usize) {
        (self.shared.sent.load(Ordering::SeqCst), self.shared.answered.load(Ordering::SeqCst))
    }

    /// Lets all answers together pass at this many bytes a second.
    pub fn set_rate(&self, rate: Option<f64>) {
        *self.shared.pace.lock() = rate.map(|rate| (rate, Instant::now()));
    }

    /// Delays every request, and every new connection, by this much.
    pub fn set_round_trip(&self, delay: Duration) {
        *self.shared.round_trip.lock() = delay;
    }

    /// Judges each request from now on. The rule may change the request, and may block.
    pub fn set_rule(&self, rule: impl Fn(&mut Request) -> Verdict + Send + Sync + 'static) {
        *self.shared.rule.lock() = Some(Arc::new(rule));
    }

    /// Forwards everything again.
    pub fn heal(&self) {
        *self.shared.rule.lock() = None;
    }

    /// Breaks every open connection, and hangs up on each request until [`Self::heal`].
    pub fn go_down(&self) {
        self.set_rule(|_| Verdict::HangUp);
        self.shared.disconnect.notify_waiters();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // A rule may still be blocking.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) -> io::Result<()> {
        loop {
            let (stream, _) = listener.accept().await?;
            let (shared, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                shared.travel().await;
                match tls {
                    Some(tls) => shared.serve(tls.accept(stream).await?).await,
                    None => shared.serve(stream).await,
                }
                io::Result::Ok(())
            });
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = hyper::service::service_fn(|request| self.clone().handle(request));
        let connection =
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        tokio::select! {
            _ = connection.with_upgrades() => {}
            () = self.disconnect.notified() => {}
        }
    }

    async fn handle(
        self: Arc<Self>,
        mut request: hyper::Request<Incoming>,
    ) -> anyhow::Result<Response<Body>> {
        self.requests.fetch_add(1, Ordering::SeqCst);
        if request.method() == Method::CONNECT {
            let (client, mut server) =
                (hyper::upgrade::on(&mut request), TcpStream::connect(&self.upstream).await?);
            tokio::spawn(async move {
                anyhow::Ok(
                    tokio::io::copy_bidirectional(&mut TokioIo::new(client.await?), &mut server).await?,
                )
            });
            return Ok(Response::new(Body::default()));
        }
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, body.collect().await?.to_bytes());
        self.sent.fetch_add(request.body().len(), Ordering::SeqCst);
        self.travel().await;

        let rule = self.rule.lock().clone();
        if rule.is_some() && request.headers_mut().remove(CONTENT_ENCODING).is_some() {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&request.body()[..]).read_to_end(&mut plain)?;
            request.headers_mut().remove(CONTENT_LENGTH);
            request.extensions_mut().insert(Compressed);
            *request.body_mut() = plain.into();
        }
        let verdict =
            rule.map_or(Verdict::Forward, |rule| tokio::task::block_in_place(|| rule(&mut request)));
        let (allowance, stall) = match verdict {
            Verdict::Answer(response) => {
                return Ok(response.map(|body| Full::new(body).map_err(Into::into).boxed_unsync()));
            }
            Verdict::HangUp => anyhow::bail!("hanging up"),
            Verdict::Forward => (usize::MAX, false),
            Verdict::CutAfter(bytes) => (bytes, false),
            Verdict::StallAfter(bytes) => (bytes, true),
        };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("http://{}{path}", self.upstream).parse()?;
        let response = self.client.request(request.map(Full::new)).await?;
        let paced = move |frame: Frame<Bytes>| {
            let passed = self.pass(frame.data_ref().map_or(0, Bytes::len));
            async move {
                if let Some(time) = passed {
                    tokio::time::sleep_until(time).await;
                }
                Ok(frame)
            }
        };
        Ok(response
            .map(|body| StreamBody::new(limited(body, allowance, stall).and_then(paced)).boxed_unsync()))
    }

    /// Counts bytes of an answer, and tells until when they must wait.
    fn pass(&self, bytes: usize) -> Option<Instant> {
        self.answered.fetch_add(bytes, Ordering::SeqCst);
        let (mut pace, now) = (self.pace.lock(), Instant::now());
        let (rate, busy_until) = pace.as_mut()?;
        *busy_until = now.max(*busy_until) + Duration::from_secs_f64(bytes as f64 / *rate);
        Some(*busy_until - QUEUE).filter(|time| *time > now)
    }

    async fn travel(&self) {
        let delay = *self.round_trip.lock();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}

fn limited(
    body: Incoming,
    allowance: usize,
    stall: bool,
) -> impl Stream<Item = anyhow::Result<Frame<Bytes>>> {
    stream::try_unfold((body, Some(allowance)), move |(mut body, allowance)| async move {
        let Some(allowance) = allowance else {
            // Even a cut waits a moment, so that the bytes before it leave first.
            tokio::time::sleep(if stall { Duration::MAX } else { Duration::from_millis(10) }).await;
            anyhow::bail!("cutting the answer");
        };
        let Some(frame) = body.frame().await else { return Ok(None) };
        let mut bytes = frame?.into_data().unwrap_or_default();
        let left = allowance.checked_sub(bytes.len());
        bytes.truncate(allowance);
        Ok(Some((Frame::data(bytes), (body, left))))
    })
}

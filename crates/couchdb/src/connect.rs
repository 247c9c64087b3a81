//! The way to the server: directly or through a proxy, with or without TLS.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::header::PROXY_AUTHORIZATION;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, Connected, Connection, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower_service::Service;

use crate::preconnect::Preconnecting;
use crate::{OptionsError, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Below the keep-alive time of common proxies, so that a request seldom meets a closed connection.
const POOL_IDLE: Duration = Duration::from_secs(30);

/// Which HTTP proxy to use.
#[derive(Clone, Debug, Default)]
pub enum Proxy {
    /// None.
    #[default]
    Direct,
    /// The one that `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` select.
    FromEnvironment,
}

/// A pool of connections, whatever they are made of.
pub(crate) type Transport = Box<dyn Fn(Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>;

pub(crate) fn transport(
    server: &Uri,
    proxy: &Proxy,
    ca_file: Option<&Path>,
) -> Result<Transport, OptionsError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

    let proxy = match proxy {
        Proxy::Direct => None,
        Proxy::FromEnvironment => Matcher::from_env().intercept(server),
    };
    if proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() != Some("http")) {
        return Err(OptionsError::Proxy);
    }
    Ok(match (server.scheme_str() == Some("https"), proxy) {
        (false, None) => pool(tcp),
        (true, None) => pool(HttpsConnector::from((tcp, tls::config(ca_file)?))),
        (true, Some(proxy)) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            pool(HttpsConnector::from((tunnel, tls::config(ca_file)?)))
        }
        (false, Some(proxy)) => {
            let send = pool(Forwarding { tcp, proxy: proxy.uri().clone() });
            Box::new(move |mut request| {
                request
                    .headers_mut()
                    .extend(proxy.basic_auth().map(|value| (PROXY_AUTHORIZATION, value.clone())));
                send(request)
            })
        }
    })
}

fn pool<C: Service<Uri>>(connector: C) -> Transport
where
    Preconnecting<C>: Connect + Clone + Send + Sync + 'static,
{
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE)
        .build(Preconnecting::new(connector));
    Box::new(move |request| client.request(request))
}

/// Connects to a proxy for plain HTTP, which takes whole URLs and no tunnel.
#[derive(Clone)]
struct Forwarding {
    tcp: HttpConnector,
    proxy: Uri,
}

impl Service<Uri> for Forwarding {
    type Response = Forwarded<<HttpConnector as Service<Uri>>::Response>;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.tcp.poll_ready(context)
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.tcp.call(self.proxy.clone()).map_ok(Forwarded))
    }
}

struct Forwarded<S>(S);

impl<S: Connection> Connection for Forwarded<S> {
    fn connected(&self) -> Connected {
        self.0.connected().proxy(true)
    }
}

impl<S: Read + Unpin> Read for Forwarded<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: Write + Unpin> Write for Forwarded<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

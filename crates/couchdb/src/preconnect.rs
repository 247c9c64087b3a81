//! Opening several connections with the first.
//!
//! The first request goes alone, and a handful follow it at once. Each of those would otherwise wait for a
//! connection of its own: one round trip, or two with TLS.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use hyper::Uri;
use parking_lot::Mutex;
use replicator::task::IN_FLIGHT;
use tokio::sync::oneshot;
use tower_service::Service;

/// An unused one is closed this soon, before the server would close it.
const SPARE_LIFE: Duration = Duration::from_secs(3);

/// A connector for one server.
pub(crate) struct Preconnecting<C: Service<Uri>> {
    connector: C,
    /// `None` until the first connection is asked for.
    spares: Arc<Mutex<Option<Spares<C::Response>>>>,
}

type Spares<S> = Vec<oneshot::Receiver<S>>;

impl<C: Service<Uri>> Preconnecting<C> {
    pub fn new(connector: C) -> Self {
        Self { connector, spares: Arc::default() }
    }
}

impl<C: Service<Uri> + Clone> Clone for Preconnecting<C> {
    fn clone(&self) -> Self {
        Self { connector: self.connector.clone(), spares: self.spares.clone() }
    }
}

impl<C> Service<Uri> for Preconnecting<C>
where
    C: Service<Uri, Response: Send, Error: Send, Future: Send> + Clone + Send + 'static,
{
    type Response = C::Response;
    type Error = C::Error;
    type Future = BoxFuture<'static, Result<C::Response, C::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let connect = || {
            let (mut connector, server) = (self.connector.clone(), server.clone());
            async move {
                std::future::poll_fn(|context| connector.poll_ready(context)).await?;
                connector.call(server).await
            }
        };
        let mut spares = self.spares.lock();
        let spare = spares.as_mut().and_then(Vec::pop);
        spares.get_or_insert_with(|| {
            let spares = self.spares.clone();
            tokio::spawn(tokio::time::sleep(SPARE_LIFE).map(move |()| *spares.lock() = Some(Vec::new())));
            let start = |_| {
                let (sender, receiver) = oneshot::channel();
                tokio::spawn(connect().map(|connected| drop(connected.map(|stream| sender.send(stream)))));
                receiver
            };
            (1..IN_FLIGHT).map(start).collect()
        });
        let fresh = connect();
        Box::pin(async move {
            match OptionFuture::from(spare).await {
                Some(Ok(stream)) => Ok(stream),
                _ => fresh.await,
            }
        })
    }
}

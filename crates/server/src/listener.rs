//! Starting, accepting connections, and stopping.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use secrecy::SecretString;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::app::App;
use crate::http::gate::Gate;
use crate::{Incoming, Member, Options, Port, StartError, http};

/// How long requests in progress may take once the server is stopping.
const GRACE: Duration = Duration::from_secs(5);
/// This many connections beyond the limit get an error response. Any more are closed at once.
const TURNED_AWAY: usize = 32;
/// Bounds a request's head, and what each slow reader keeps in memory.
const BUFFER_BYTES: usize = 64 << 10;
const REOPEN_PAUSE: Duration = Duration::from_secs(1);

/// A server that holds its folder and its port. Connections queue until [`Self::run`].
pub struct Server {
    port: Port,
    app: Arc<App>,
    options: Arc<Options>,
    generated_password: Option<SecretString>,
}

impl Server {
    /// Takes the port, then opens or creates the folder.
    pub async fn bind(options: Options) -> Result<Self, StartError> {
        // Whatever can fail comes before a password is generated, since that is shown only once.
        options.account.check()?;
        let port = Port::bind(options.listen, options.tls.as_ref()).await?;
        let options = Arc::new(options);
        let (app, generated_password) = open(&options, App::open).await?;
        Ok(Self { port, app: Arc::new(app), options, generated_password })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.port.address()
    }

    /// The scheme and that address.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.port.has_tls() { "https" } else { "http" }, self.port.address())
    }

    /// The admin's name.
    pub fn user(&self) -> &str {
        self.app.gate.user()
    }

    /// The password, if it was generated at this start. Only its hash is stored.
    pub fn generated_password(&self) -> Option<&SecretString> {
        self.generated_password.as_ref()
    }

    /// Serves until `shutdown` ends. Then it ends the feeds, finishes the writes and releases the folder.
    ///
    /// After a write that could not be made durable, as on a full disk, it does the same and opens the folder again.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { port, mut app, options, .. } = self;
        let mut shutdown = pin!(shutdown);
        loop {
            let mut connections = Connections::default();
            let is_broken = tokio::select! {
                () = &mut shutdown => false,
                () = app.catalogue.broken.cancelled() => true,
                never = connections.accept(&port, &app) => match never {},
            };
            if !is_broken {
                drop(port);
                return connections.finish(app).await;
            }
            tracing::error!("a write could not be made durable; opening the databases again");
            let gate = app.gate.clone();
            connections.finish(app).await;
            tokio::select! {
                () = &mut shutdown => return,
                reopened = reopen(&options, gate) => app = Arc::new(reopened),
                never = hang_up(&port) => match never {},
            }
        }
    }
}

async fn open<T: Send + 'static>(
    options: &Arc<Options>,
    how: impl FnOnce(&Options) -> Result<T, StartError> + Send + 'static,
) -> Result<T, StartError> {
    let options = options.clone();
    let opened = tokio::task::spawn_blocking(move || how(&options)).await;
    opened.map_err(|error| StartError::Store(std::io::Error::from(error).into()))?
}

async fn reopen(options: &Arc<Options>, gate: Arc<Gate>) -> App {
    let mut reported = String::new();
    loop {
        sleep(REOPEN_PAUSE).await;
        let gate = gate.clone();
        match open(options, |options| App::reopen(options, gate)).await {
            Ok(app) => return app,
            Err(error) if error.to_string() == reported => {}
            Err(error) => {
                reported = error.to_string();
                tracing::error!("{reported}; trying again");
            }
        }
    }
}

/// Closes every new connection, so that clients need not wait for their timeout.
async fn hang_up(port: &Port) -> Infallible {
    loop {
        port.accept().await;
    }
}

#[derive(Default)]
struct Connections {
    admitted: JoinSet<()>,
    turned_away: JoinSet<()>,
}

impl Connections {
    async fn accept(&mut self, port: &Port, app: &Arc<App>) -> Infallible {
        let Self { admitted, turned_away } = self;
        loop {
            let incoming = port.accept().await;
            while admitted.try_join_next().or_else(|| turned_away.try_join_next()).is_some() {}
            let has_room = admitted.len() < app.limits.connections;
            let peer = Peer { address: incoming.address(), has_room, member: watch::Sender::new(None) };
            let connection = converse(app.clone(), incoming, peer);
            if has_room {
                admitted.spawn(connection);
            } else if turned_away.len() < TURNED_AWAY {
                turned_away.spawn(connection);
            }
        }
    }

    async fn finish(mut self, app: Arc<App>) {
        app.stopping.cancel();
        let _ = timeout(GRACE, async { while self.admitted.join_next().await.is_some() {} }).await;
        self.admitted.shutdown().await;
        self.turned_away.shutdown().await;
        app.jobs.close();
        app.jobs.wait().await;
    }
}

/// The other end of a connection.
pub(crate) struct Peer {
    pub address: IpAddr,
    /// Whether it came within the limit on connections.
    pub has_room: bool,
    /// The account of its latest request, unless that is the admin.
    pub member: watch::Sender<Option<Member>>,
}

impl Peer {
    /// Ends once the account that is using the connection has been removed.
    async fn until_shut_out(&self, gate: &Gate) {
        let mut latest = self.member.subscribe();
        loop {
            let member = latest.borrow_and_update().clone();
            tokio::select! {
                _ = latest.changed() => {}
                Some(()) = OptionFuture::from(member.as_ref().map(|member| gate.until_removed(member))) => return,
            }
        }
    }
}

async fn converse(app: Arc<App>, incoming: Incoming, peer: Peer) {
    let Some(stream) = incoming.open(app.limits.idle).await else { return };
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(http::answer(&app, request, &peer).await) });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(app.limits.idle)
            .max_buf_size(BUFFER_BYTES)
            .keep_alive(peer.has_room)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = connection.as_mut() => {}
        () = peer.until_shut_out(&app.gate) => {}
        () = app.stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

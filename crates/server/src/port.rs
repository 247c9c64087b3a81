//! Listening, with or without TLS.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::http::tls;
use crate::{StartError, Tls};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A port that is listened on. It knows no protocol above TLS.
pub struct Port {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

/// A connection on which nothing has been said yet. Dropping it hangs up.
pub struct Incoming {
    stream: TcpStream,
    address: IpAddr,
    tls: Option<TlsAcceptor>,
}

impl Port {
    /// Reads the certificate, then takes the port. Port 0 picks a free one.
    pub async fn bind(address: SocketAddr, tls: Option<&Tls>) -> Result<Self, StartError> {
        let tls = tls.map(tls::acceptor).transpose()?;
        let unavailable = |source| StartError::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(unavailable)?;
        Ok(Self { address: listener.local_addr().map_err(unavailable)?, listener, tls })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether its connections are encrypted.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Waits for a connection, through failures such as running out of file descriptors.
    pub async fn accept(&self) -> Incoming {
        loop {
            match self.listener.accept().await {
                Ok((stream, from)) => return Incoming { stream, address: from.ip(), tls: self.tls.clone() },
                Err(error) => {
                    tracing::warn!("could not accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl Incoming {
    /// Where it comes from.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Shakes hands, if there is TLS. `patience` limits that, and each later write.
    pub async fn open(self, patience: Duration) -> Option<impl AsyncRead + AsyncWrite + Send + Unpin> {
        // Small messages, such as a feed's rows, must not wait for each other.
        let _ = self.stream.set_nodelay(true);
        let mut stream = TimeoutWriter::new(self.stream);
        stream.set_timeout(Some(patience));
        let stream = Box::pin(stream);
        Some(match self.tls {
            None => Either::Left(stream),
            Some(tls) => Either::Right(timeout(patience, tls.accept(stream)).await.ok()?.ok()?),
        })
    }
}

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use p2p::Relay;
use server::{Port, Tls};

use super::serve::{address, explained};
use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{out, say};
use crate::signal;

const PATIENCE: Duration = Duration::from_secs(10);

/// Run a relay on which peer-to-peer devices find each other
///
/// It passes on the few encrypted messages that set up a connection, and stores nothing. Notes never pass through
/// it. It has no accounts, so anybody who can reach it can use it. Its URL is the only line on stdout.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync relay\n  \
    livesync relay --listen 0.0.0.0:4443 --tls-cert fullchain.pem --tls-key privkey.pem")]
pub struct Args {
    /// The address and port. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4000", value_parser = address)]
    listen: SocketAddr,
    /// Serve wss:// with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let mut stop = std::pin::pin!(signal::stop()?);
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls { certificate, key });
    let port = Port::bind(args.listen, tls.as_ref()).await.map_err(explained)?;
    let url = format!("{}://{}", if port.has_tls() { "wss" } else { "ws" }, port.address());
    context.print(&serde_json::json!({ "url": url }), |_| {
        say!("Relaying until Ctrl-C. Give this URL to each device as its relay.");
        if port.address().ip().is_unspecified() {
            say!("On other devices, put this machine's name or address in it.");
        }
        out!("{url}");
        Ok(())
    })?;

    let relay = Relay::default();
    loop {
        let incoming = tokio::select! {
            () = &mut stop => return Ok(Exit::Done),
            incoming = port.accept() => incoming,
        };
        if let Some(seat) = relay.admit(incoming.address()) {
            tokio::spawn(async move {
                if let Some(stream) = incoming.open(PATIENCE).await {
                    seat.serve(stream).await;
                }
            });
        }
    }
}

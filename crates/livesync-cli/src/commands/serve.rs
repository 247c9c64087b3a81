use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use livesync::ErrorKind;
use secrecy::ExposeSecret;
use server::{Account, Options, Server, StartError, Tls};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{out, safe, say};
use crate::{secrets, signal};

/// Run a server for your devices to sync through, in place of CouchDB
///
/// The admin's account comes from LIVESYNC_USER and LIVESYNC_PASSWORD, and is remembered. Without them, the first
/// start makes up a password for `admin` and shows it once. The server's URL is the only line on stdout.
/// `livesync account` makes further accounts.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync serve ~/livesync-data\n  \
    livesync serve /srv/livesync --listen 0.0.0.0:6984 --tls-cert fullchain.pem --tls-key privkey.pem")]
pub struct Args {
    /// Where the server keeps its data. This is not a vault
    dir: PathBuf,
    /// The address and port. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5984", value_parser = address)]
    listen: SocketAddr,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let stop = signal::stop()?;
    let account = Account {
        user: secrets::variable("USER")?,
        password: secrets::variable("PASSWORD")?.map(Into::into),
    };
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls { certificate, key });
    let is_exposed = tls.is_none() && !args.listen.ip().is_loopback();
    let options = Options { listen: args.listen, account, tls, ..Options::new(args.dir) };
    let server = Server::bind(options).await.map_err(explained)?;

    let (url, user) = (server.url(), server.user());
    let password = server.generated_password().map(ExposeSecret::expose_secret);
    context.print(&serde_json::json!({ "url": url, "user": user, "password": password }), |_| {
        say!("Serving until Ctrl-C. To connect:\n  URI       {url}\n  user      {}", safe(user));
        if let Some(password) = password {
            say!("  password  {password}  (shown only this once)");
        }
        if server.local_addr().ip().is_unspecified() {
            say!("On other devices, put this machine's name or address in the URI.");
        }
        say!("Enter these in the plug-in with any database name, or run `livesync init {url}/notes VAULT`.");
        out!("{url}");
        Ok(())
    })?;
    if is_exposed {
        tracing::warn!("without --tls-cert or an HTTPS proxy, the password crosses the network unencrypted");
    }
    server.run(stop).await;
    Ok(Exit::Done)
}

pub fn address(typed: &str) -> std::result::Result<SocketAddr, &'static str> {
    let resolved =
        typed.trim().to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or("expected an address and a port, such as 127.0.0.1:5984 or 0.0.0.0:5984")
}

pub fn explained(error: StartError) -> Failure {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
    let failure = |kind| Failure::new(kind, format!("{error}{cause}"));
    match error {
        StartError::Listen { .. } => {
            failure(ErrorKind::Other).hint("--listen chooses another address or port")
        }
        StartError::Account(_) => failure(ErrorKind::Usage).hint("check LIVESYNC_USER and LIVESYNC_PASSWORD"),
        StartError::ForeignFolder(_) => failure(ErrorKind::Precondition)
            .hint("give the server a new folder of its own, outside any vault"),
        StartError::InUse => failure(ErrorKind::InUse),
        StartError::NewerFormat { .. } => failure(ErrorKind::NewerFormat),
        StartError::Tls { .. } | StartError::File { .. } | StartError::Store(_) => failure(ErrorKind::Other),
    }
}

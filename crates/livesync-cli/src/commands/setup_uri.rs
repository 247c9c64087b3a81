use livesync::{Config, Credentials, ErrorKind, Expiry, SharedSettingsRequest, now_ms, shareable};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{can_ask, out, say, time};
use crate::secrets;

/// Print a Setup URI that joins another device to this database
///
/// It holds the account and the end-to-end secrets, encrypted with a passphrase of its own, which comes from a
/// prompt or LIVESYNC_URI_PASSPHRASE.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync setup-uri --qr")]
pub struct Args {
    /// Also draw it as a QR code, for a phone's camera
    #[arg(long)]
    qr: bool,
    /// Let it expire at the end of the week, on Thursday at 00:00 UTC. It then needs plug-in 1.0.33 or later
    #[arg(long)]
    expires: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let (root, values) = (context.root()?, context.call(SharedSettingsRequest).await?);
    let passphrase = match secrets::variable("URI_PASSPHRASE")? {
        Some(passphrase) => passphrase.into(),
        None if can_ask() => secrets::prompt_twice("New passphrase for the Setup URI")?,
        None => return Err(Failure::new(ErrorKind::NeedsUriPassphrase, "a Setup URI needs a passphrase of its own")),
    };
    let settings = shareable(&Config::load(&root)?, secrets::from_environment()?.or(Credentials::load(&root)?), values);
    let expiry = if args.expires { Expiry::TimeBound { now_ms: now_ms() } } else { Expiry::Persistent };
    let uri = settings.to_setup_uri(&passphrase, expiry).map_err(livesync::Error::from)?;

    context.print(&serde_json::json!({ "uri": uri, "expires_at": expiry.ends_at_ms() }), |_| {
        if args.qr {
            let too_long = |_| Failure::new(ErrorKind::Other, "this Setup URI is too long for a QR code").hint("run it without --qr");
            let code = QrCode::with_error_correction_level(&uri, EcLevel::L).map_err(too_long)?;
            for line in code.render::<Dense1x2>().build().lines() {
                out!("{}", console::style(line).black().on_white().on_bright());
            }
        }
        out!("{uri}");
        if let Some(end) = expiry.ends_at_ms() {
            say!("It opens until {}.", time(end));
        }
        Ok(())
    })?;
    Ok(Exit::Done)
}

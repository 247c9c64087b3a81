use livesync::{Config, Credentials, ErrorKind, Expiry, SharedSettingsRequest, now_ms, shareable};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{can_ask, is_terminal, out, say, time};
use crate::secrets;

/// Print a Setup URI that joins another device to this database
///
/// It holds the account and the end-to-end secrets, encrypted with a passphrase of its own, which comes from a
/// prompt or LIVESYNC_URI_PASSPHRASE.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync setup-uri --qr")]
pub struct Args {
    /// Draw it as a QR code, for a phone's camera. That needs a large terminal or a small font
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
        None => {
            return Err(Failure::new(
                ErrorKind::NeedsUriPassphrase,
                "a Setup URI needs a passphrase of its own",
            ));
        }
    };
    let settings =
        shareable(&Config::load(&root)?, secrets::from_environment()?.or(Credentials::load(&root)?), values);
    let expiry = if args.expires { Expiry::TimeBound { now_ms: now_ms() } } else { Expiry::Persistent };
    let uri = settings.to_setup_uri(&passphrase, expiry).map_err(livesync::Error::from)?;

    context.print(&serde_json::json!({ "uri": uri, "expires_at": expiry.ends_at_ms() }), |_| {
        if args.qr {
            let too_long = |_| {
                Failure::new(ErrorKind::Other, "this Setup URI is too long for a QR code")
                    .hint("run it without --qr")
            };
            let code = QrCode::with_error_correction_level(&uri, EcLevel::L).map_err(too_long)?;
            let drawing = code.render::<Dense1x2>().build();
            ensure_room(&drawing)?;
            for line in drawing.lines() {
                out!("{}", console::style(line).black().on_white().on_bright());
            }
        }
        // The URI is not printed below a QR code, which it would push off the screen.
        if !(args.qr && is_terminal()) {
            out!("{uri}");
        }
        if let Some(end) = expiry.ends_at_ms() {
            say!("It is valid until {}.", time(end));
        }
        Ok(())
    })?;
    Ok(Exit::Done)
}

/// No camera reads a code whose lines wrap or scroll away.
fn ensure_room(drawing: &str) -> Result<()> {
    let (rows, columns) =
        (drawing.lines().count() + 1, drawing.lines().next().map_or(0, |line| line.chars().count()));
    match console::Term::stdout().size_checked() {
        Some((height, width)) if usize::from(height) < rows || usize::from(width) < columns => {
            let message = format!(
                "the QR code needs {columns} columns and {rows} rows, and this terminal has {width} and {height}"
            );
            Err(Failure::new(ErrorKind::Other, message)
                .hint("enlarge the window or shrink the font, or run it without --qr"))
        }
        _ => Ok(()),
    }
}

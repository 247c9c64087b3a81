use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use livesync::{
    Config, Credentials, ErrorKind, Expiry, RemoteSettings, SharedSettingsRequest, address_flaws,
    doctor_objects, now_ms, shareable, shared_address,
};
use qrcode::render::svg;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use secrecy::SecretString;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, can_ask, is_terminal, out, safe, say, time};
use crate::secrets;

/// Two Setup URIs for the same settings differ in length by chance, and hardly ever by more bytes than this.
const LENGTH_SPREAD: usize = 64;

/// Print a Setup URI that joins another device to this database
///
/// It holds the account and the end-to-end secrets, encrypted with a passphrase of its own, which comes from a
/// prompt or LIVESYNC_URI_PASSPHRASE. It also says which choices to make in the plug-in.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync setup-uri\n  \
                        livesync setup-uri --url https://couch.example.com --qr-file ~/invite.svg")]
pub struct Args {
    /// The address of the server or the relay as the other device reaches it, if that differs from this one's
    #[arg(long)]
    url: Option<String>,
    /// Put this account in it, and not this device's. Its password comes from a prompt or LIVESYNC_ACCOUNT_PASSWORD
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Draw it as a QR code, for a phone's camera. That needs a large terminal or a small font
    #[arg(long)]
    qr: bool,
    /// Write the QR code to this SVG image, which any browser shows
    #[arg(long, value_name = "FILE", value_parser = svg_path, conflicts_with = "qr")]
    qr_file: Option<PathBuf>,
    /// Let it expire at the end of the week, on Thursday at 00:00 UTC. It then needs plug-in 1.0.33 or later
    #[arg(long)]
    expires: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let root = context.root()?;
    let folder = args
        .qr_file
        .as_deref()
        .and_then(|file| std::path::absolute(file).ok()?.parent()?.canonicalize().ok());
    if folder.is_some_and(|folder| folder.starts_with(&root)) {
        return Err(Failure::refused("that file is inside the vault, so the invitation would be synced")
            .hint("name a file outside the vault"));
    }
    let mut config = Config::load(&root)?;
    let mut credentials = secrets::from_environment()?.or(Credentials::load(&root)?);
    if let Some(name) = args.account {
        if config.room.is_some() {
            return Err(Failure::usage("peers have no accounts"));
        }
        credentials =
            Credentials { password: Some(password(&name)?), user: Some(name), jwt: None, ..credentials };
        credentials.try_account(&config).await.map_err(|error| match Failure::from(error) {
            failure if failure.kind == ErrorKind::Denied => {
                failure.hint("check that account's name and password, and that it may reach this database")
            }
            failure => failure,
        })?;
    }
    if let Some(url) = args.url {
        config.set(if config.room.is_some() { "relays" } else { "url" }, &[url])?;
    }
    let values = context.call(SharedSettingsRequest).await?;
    let settings = shareable(&config, credentials, values);
    let expiry = if args.expires { Expiry::TimeBound { now_ms: now_ms() } } else { Expiry::Persistent };
    let seal = |passphrase| settings.to_setup_uri(&passphrase, expiry).map_err(livesync::Error::from);

    // A trial with any passphrase tells whether the code will fit, before the user has typed one.
    if args.qr && !context.json && is_terminal() {
        draw(&(seal("trial".into())? + &"x".repeat(LENGTH_SPREAD)))?;
    }
    warn_of_address(&settings);
    let uri = seal(passphrase()?)?;
    if let Some(path) = &args.qr_file {
        write_image(&uri, path)?;
    }
    // This comes first, since it would push a QR code off the screen.
    advise(&settings);

    context.print(&serde_json::json!({ "uri": uri, "expires_at": expiry.ends_at_ms() }), |_| {
        if let Some(end) = expiry.ends_at_ms() {
            say!("It is valid until {}.", time(end));
        }
        if let Some(path) = &args.qr_file {
            say!(
                "Open {} in a browser, scan it with the phone's camera, then delete it.",
                safe(path.display())
            );
        }
        if args.qr {
            for line in draw(&uri)?.lines() {
                out!("{}", console::style(line).black().on_white().on_bright());
            }
        }
        if !(is_terminal() && (args.qr || args.qr_file.is_some())) {
            out!("{uri}");
        }
        Ok(())
    })?;
    Ok(Exit::Done)
}

fn password(name: &str) -> Result<SecretString> {
    match secrets::variable("ACCOUNT_PASSWORD")? {
        Some(password) => Ok(password.into()),
        None if can_ask() => secrets::prompt(&format!("Password of {}", safe(name))),
        None => Err(Failure::usage("--account needs that account's password")
            .hint("set LIVESYNC_ACCOUNT_PASSWORD or LIVESYNC_ACCOUNT_PASSWORD_FILE")),
    }
}

fn passphrase() -> Result<SecretString> {
    match secrets::variable("URI_PASSPHRASE")? {
        Some(passphrase) => Ok(passphrase.into()),
        None if can_ask() => secrets::prompt_twice("New passphrase for the Setup URI"),
        None => Err(Failure::new(ErrorKind::NeedsUriPassphrase, "a Setup URI needs a passphrase of its own")),
    }
}

fn warn_of_address(settings: &RemoteSettings) {
    let flaws = address_flaws(settings);
    let database = if settings.room.is_some() { String::new() } else { format!("/{}", settings.database) };
    for flaw in &flaws {
        output::warning(&safe(format!("the address {}{database} {flaw}", shared_address(settings))));
    }
    if !flaws.is_empty() {
        output::hint("--url gives the other device another address of the same server");
    }
}

fn advise(settings: &RemoteSettings) {
    if settings.room.is_some() {
        say!("This Setup URI is for the room {}, and holds its passphrase.", safe(&settings.database));
        say!(
            "Give the other device a name and accept this one there. Here, run `livesync devices --accept NAME`."
        );
        return;
    }
    say!("This Setup URI is for the database {} at {}.", safe(&settings.database), safe(&settings.url));
    if let Some(user) = settings.user.as_ref().filter(|_| settings.jwt.is_none()) {
        say!("It holds the account {} and its password.", safe(user));
    }
    say!(
        "In the plug-in, choose \"I am adding a device\" or \"Join this device\". \
         The choices for a first setup overwrite the server."
    );
    say!(
        "The plug-in's first fetch turns automatic sync off. Afterwards, set Sync Mode to LiveSync in its Sync Settings."
    );
    if doctor_objects(settings) {
        say!(
            "If its Doctor proposes a change, answer \"No, and do not ask again\". \
             `livesync config encrypt-hidden-names true` makes that change for every device."
        );
    }
}

fn encode(uri: &str) -> Result<QrCode> {
    QrCode::with_error_correction_level(uri, EcLevel::L).map_err(|_| {
        Failure::new(ErrorKind::Other, "this Setup URI is too long for a QR code")
            .hint("run it without --qr and --qr-file")
    })
}

/// No camera reads a code whose lines wrap or scroll away, so it must fit the terminal.
fn draw(uri: &str) -> Result<String> {
    let drawing = encode(uri)?.render::<Dense1x2>().build();
    let (rows, columns) =
        (drawing.lines().count() + 1, drawing.lines().next().map_or(0, |line| line.chars().count()));
    match console::Term::stdout().size_checked() {
        Some((height, width)) if usize::from(height) < rows || usize::from(width) < columns => {
            let message = format!(
                "the QR code needs {columns} columns and {rows} rows, and this terminal has {width} and {height}"
            );
            Err(Failure::new(ErrorKind::Other, message).hint(
                "`--qr-file ~/invite.svg` writes it as an image; or enlarge the window, or shrink the font",
            ))
        }
        _ => Ok(drawing),
    }
}

fn write_image(uri: &str, path: &Path) -> Result<()> {
    let image = encode(uri)?.render::<svg::Color>().module_dimensions(4, 4).build();
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path).and_then(|mut file| file.write_all(image.as_bytes())).map_err(|error| {
        Failure::new(ErrorKind::Other, format!("could not write {}: {error}", path.display()))
    })
}

fn svg_path(typed: &str) -> std::result::Result<PathBuf, &'static str> {
    let is_svg = Path::new(typed).extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("svg"));
    if is_svg { Ok(typed.into()) } else { Err("the image is SVG, so its name must end in .svg") }
}

use livesync::{Config, DeviceEntry, Devices, DevicesRequest, ForgetRequest, LockChange, PeerEntry, Roster};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, out, safe, say, shell_word, time};

/// List the devices that use the database, and show its lock
///
/// Among peers, it lists who is online, accepted, or waiting to be accepted.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync devices\n  livesync devices --forget old-phone\n  livesync devices --accept phone"
)]
pub struct Args {
    /// Remove a retired device from the list, so that gc no longer waits for it. It is listed again if it connects
    #[arg(long, value_name = "NAME_OR_ID")]
    forget: Option<String>,
    /// Add a peer's name to the setting accept-peers. It can then read and change every file
    #[arg(long, value_name = "NAME", conflicts_with = "forget")]
    accept: Option<String>,
}

pub async fn run(Args { forget, accept }: Args, context: &Context) -> Result<Exit> {
    if let Some(name) = accept {
        return accept_peer(name.trim(), context);
    }
    let Some(device) = forget else { return change_lock(context, None).await };
    context.print(&context.call(ForgetRequest { device: device.clone() }).await?, |devices| {
        say!("Forgot {}.", safe(device.trim()));
        show(devices)
    })?;
    Ok(Exit::Done)
}

pub async fn change_lock(context: &Context, change: Option<LockChange>) -> Result<Exit> {
    context.print(&context.call(DevicesRequest { change }).await?, show)?;
    Ok(Exit::Done)
}

fn accept_peer(name: &str, context: &Context) -> Result<Exit> {
    let root = context.root()?;
    let mut config = Config::load(&root)?;
    let room = config
        .room
        .as_mut()
        .ok_or_else(|| Failure::usage("--accept is for a vault that syncs with peers"))?;
    if name.is_empty() {
        return Err(Failure::usage("--accept takes a peer's name"));
    }
    room.accept_peers.retain(|known| known.to_lowercase() != name.to_lowercase());
    room.accept_peers.push(name.to_owned());
    config.save(&root)?;
    context.print(&serde_json::json!({ "accepted": name }), |_| {
        say!("Accepted {}.", safe(name));
        Ok(())
    })?;
    Ok(Exit::Done)
}

/// What to tell a person about a peer that is online and not accepted.
pub fn how_to_accept(name: &str) -> String {
    format!("if {} is yours, run `livesync devices --accept={}`", safe(name), shell_word(name))
}

fn show_room(Roster { peers, troubles, .. }: &Roster) -> Result<()> {
    if peers.is_empty() {
        out!("No peer is online, and none is accepted.");
    }
    for PeerEntry { name, platform, online, accepted, failure, .. } in peers {
        let (online, accepted) =
            (if *online { "online" } else { "offline" }, if *accepted { "accepted" } else { "waiting" });
        let platform = if platform.is_empty() { String::new() } else { format!(" ({})", safe(platform)) };
        out!("{online:<7}  {accepted:<8}  {}{platform}", safe(name));
        failure.iter().for_each(|failure| output::warning(&safe(failure)));
    }
    troubles.iter().for_each(|trouble| output::warning(&safe(trouble)));
    peers.iter().filter(|peer| !peer.accepted).for_each(|peer| output::hint(&how_to_accept(&peer.name)));
    Ok(())
}

fn show(Devices { locked, devices, room }: &Devices) -> Result<()> {
    if let Some(room) = room {
        return show_room(room);
    }
    match locked {
        true => out!("The database is locked: only accepted devices may sync."),
        false => out!("The database is not locked."),
    }
    for DeviceEntry { node, name, vault, version, last_connected, accepted, this_device } in devices {
        let [node, name, vault, version] = [node, name, vault, version].map(safe);
        let seen = if *last_connected > 0 { time(*last_connected) } else { "never seen".to_owned() };
        let accepted = if *accepted { "accepted" } else { "" };
        let this = if *this_device { "  (this device)" } else { "" };
        out!("  {node:<10}  {accepted:<8}  {seen:<19}  {version:<8}  {name} / {vault}{this}");
    }
    Ok(())
}

use livesync::{DeviceEntry, Devices, DevicesRequest, ForgetRequest, LockChange};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{out, safe, say, time};

/// List the devices that use the database, and show its lock
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync devices\n  livesync devices --forget old-phone")]
pub struct Args {
    /// Remove a retired device from the list, so that gc no longer waits for it. It is listed again if it connects
    #[arg(long, value_name = "NAME_OR_ID")]
    forget: Option<String>,
}

pub async fn run(Args { forget }: Args, context: &Context) -> Result<Exit> {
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

fn show(Devices { locked, devices }: &Devices) -> Result<()> {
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

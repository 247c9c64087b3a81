use livesync::{DeviceEntry, Devices, DevicesRequest, LockChange};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{out, safe, time};

/// List the devices that use the database, and show its lock
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync devices")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    show(context, None).await
}

pub async fn show(context: &Context, change: Option<LockChange>) -> Result<Exit> {
    context.print(&context.call(DevicesRequest { change }).await?, |Devices { locked, devices }| {
        out!(
            "{}",
            if *locked {
                "The database is locked: only accepted devices may sync."
            } else {
                "The database is not locked."
            }
        );
        for DeviceEntry { node, name, vault, version, last_connected, accepted, this_device } in devices {
            let seen = if *last_connected > 0 { time(*last_connected) } else { "never seen".to_owned() };
            let (accepted, this) =
                (if *accepted { "accepted" } else { "" }, if *this_device { "  (this device)" } else { "" });
            out!(
                "  {:<10}  {accepted:<8}  {seen:<19}  {:<8}  {} / {}{this}",
                safe(node),
                safe(version),
                safe(name),
                safe(vault)
            );
        }
        Ok(())
    })?;
    Ok(Exit::Done)
}

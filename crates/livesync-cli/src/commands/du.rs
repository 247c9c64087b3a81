use console::style;
use livesync::{Usage, UsageRequest};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, is_terminal, out, safe, size};

const BAR_WIDTH: f64 = 30.0;

/// Show why the database is as large as it is
///
/// The totals and the counts of chunks are exact. How the bytes divide among them is an estimate.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync du")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    context.print(&context.call(UsageRequest).await?, show)?;
    Ok(Exit::Done)
}

fn show(usage: &Usage) -> Result<()> {
    out!(
        "{} on the server, for {}",
        style(size(usage.total_bytes)).bold(),
        count(usage.files as usize, "file")
    );
    let shares = [
        ("Live content", usage.live),
        ("History", usage.history),
        ("Deleted files", usage.deleted),
        ("Unused chunks", usage.unused),
    ];
    for (name, share) in shares {
        out!(
            "  {name:<14}{:>11}  {}{}",
            size(share.bytes),
            bar(share.bytes, usage.total_bytes),
            count(share.chunks as usize, "chunk")
        );
    }
    if usage.is_bucket {
        let spare = usage.history.bytes + usage.deleted.bytes + usage.unused.bytes;
        out!(
            "`livesync rebuild` would free about {}, and lose the history and the deleted files.",
            size(spare)
        );
    } else {
        out!(
            "  {:<14}{:>11}  {}",
            "Uncompacted",
            size(usage.uncompacted_bytes),
            bar(usage.uncompacted_bytes, usage.total_bytes)
        );
        out!("`livesync gc` would free about {}.", size(usage.collectable_bytes));
    }
    if let Some(largest) = usage.largest.first() {
        out!("\nLargest files");
        for file in &usage.largest {
            out!("  {:>11}  {}{}", size(file.size), bar(file.size, largest.size), safe(&file.path));
        }
    }
    for (title, cure, files) in [
        ("Most history", ", which `livesync gc` frees", &usage.largest_history),
        (
            "Largest deleted files",
            ", which `livesync gc --expire-deleted DAYS` frees",
            &usage.largest_deleted,
        ),
    ] {
        if let Some(largest) = files.first() {
            out!("\n{title}{}", if usage.is_bucket { "" } else { cure });
            for file in files {
                out!("  {:>11}  {}{}", size(file.bytes), bar(file.bytes, largest.bytes), safe(&file.path));
            }
        }
    }
    Ok(())
}

fn bar(part: u64, whole: u64) -> String {
    let filled =
        (part as f64 / whole as f64 * BAR_WIDTH).ceil().min(BAR_WIDTH) as usize * usize::from(part > 0);
    let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH as usize - filled));
    if is_terminal() { format!("{}{}  ", style(full).cyan(), style(empty).dim()) } else { String::new() }
}

use livesync::{Verified, VerifyRequest};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{count, out, safe, say, size};

/// Check the server, the local store and the folder
///
/// It reads every current file from the server, and changes neither the server nor the folder.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync verify")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    let verified = context.call(VerifyRequest).await?;
    context.print(&verified, |Verified { files, bytes, problems, remarks }| {
        for problem in problems {
            out!("{}: {}", safe(&problem.path), safe(&problem.cause));
        }
        remarks.iter().for_each(|(path, remark)| say!("note: {}: {remark}", safe(path)));
        let verdict = match problems.len() {
            0 => "all is well".to_owned(),
            found => format!("{}; `livesync repair` fixes what it can", count(found, "problem")),
        };
        say!("Checked {} ({}): {verdict}.", count(*files as usize, "file"), size(*bytes));
        Ok(())
    })?;
    Ok(Exit::attention_if(!verified.problems.is_empty()))
}

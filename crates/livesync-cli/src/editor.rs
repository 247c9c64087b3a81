//! The user's text editor.

use std::path::Path;
use std::{env, io};

use livesync::ErrorKind;

use crate::failure::{Failure, Result};
use crate::output::{can_ask, is_terminal};
use crate::secrets;

const FALLBACK: &str = if cfg!(windows) { "notepad" } else { "vi" };
const HINT: &str =
    "set VISUAL or EDITOR to a command that waits until the file is closed, such as nano or 'code --wait'";

pub struct Editor {
    program: String,
    arguments: Vec<String>,
}

impl Editor {
    /// The variable holds a program's path, or words that are quoted as for a shell.
    pub fn from_environment() -> Result<Self> {
        let lines = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok());
        let line = lines.map(|line| line.trim().to_owned()).find(|line| !line.is_empty());
        let no_terminal = || Failure::usage(format!("there is no terminal for {FALLBACK}")).hint(HINT);
        let line = line.or(can_ask().then(|| FALLBACK.to_owned())).ok_or_else(no_terminal)?;
        let words = if Path::new(&line).is_file() { Some(vec![line.clone()]) } else { shlex::split(&line) };
        match words.as_deref() {
            Some([program, arguments @ ..]) => {
                Ok(Self { program: program.clone(), arguments: arguments.to_vec() })
            }
            _ => {
                Err(Failure::new(ErrorKind::Config, format!("the editor `{line}` is not a command"))
                    .hint(HINT))
            }
        }
    }

    /// Opens `file`, and waits until the editor ends.
    pub async fn edit(&self, file: &Path) -> Result<()> {
        let (program, mut command) = (&self.program, secrets::command_without(&self.program));
        if !is_terminal() {
            // Whoever reads our stdout expects only our output, and the editor needs the terminal.
            command.stdout(io::stderr());
        }
        match command.args(&self.arguments).arg(file).status().await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(Failure::refused(format!("{program} ended with {status}"))),
            Err(error) => {
                Err(Failure::new(ErrorKind::Config, format!("could not run {program}: {error}")).hint(HINT))
            }
        }
    }
}

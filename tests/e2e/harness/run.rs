use std::fmt;
use std::process::Command;

use serde_json::Value;

use super::PASSPHRASE;

/// A command that has ended.
pub struct Run {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    /// Whatever else a test checks, no command may panic or show the passphrase.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let run = Self { code: output.status.code(), stdout: output.stdout, stderr };
        assert!(!run.stderr.contains("panicked") && !run.all().contains(PASSPHRASE), "{run}");
        run
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}, but got {self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Whether on stdout or on stderr.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.all().contains(words), "expected {words:?}, but got {self}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn all(&self) -> String {
        self.text() + &self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// The path and the action of each entry in a round's report.
    #[track_caller]
    pub fn actions(&self) -> Vec<(String, String)> {
        self.pairs("actions", "action")
    }

    /// Checks that a round's report lists exactly these paths and causes.
    #[track_caller]
    pub fn reports(self, problems: &[(&str, &str)]) -> Self {
        let mut expected: Vec<_> =
            problems.iter().map(|&(path, cause)| (path.to_owned(), cause.to_owned())).collect();
        expected.sort();
        assert_eq!(self.problems(), expected);
        self.exits(super::ATTENTION)
    }

    #[track_caller]
    pub fn problems(&self) -> Vec<(String, String)> {
        self.pairs("problems", "cause")
    }

    #[track_caller]
    fn pairs(&self, list: &str, key: &str) -> Vec<(String, String)> {
        let (report, text) = (self.json(), |value: &Value| value.as_str().unwrap().to_owned());
        let entries = report[list].as_array().unwrap_or_else(|| panic!("no {list} in {self}"));
        let mut pairs: Vec<_> =
            entries.iter().map(|entry| (text(&entry["path"]), text(&entry[key]))).collect();
        pairs.sort();
        pairs
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {:?}\nstdout: {:.1500}\nstderr: {:.1500}", self.code, self.text(), self.stderr)
    }
}

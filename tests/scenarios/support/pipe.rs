//! Named pipes, for scenarios in which the reader of an output stalls or leaves.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use rowtide_rig::Rig;

/// A named pipe, for a shell to redirect to.
pub struct Pipe(PathBuf);

impl Pipe {
    pub fn new(rig: &Rig) -> Self {
        let path = rig.file("").with_extension("pipe");
        assert!(
            Command::new("mkfifo")
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        Self(path)
    }

    /// Puts the pipe on a descriptor. The process holds both ends, so the pipe never closes, and
    /// nothing passes through it unless the scenario opens it too.
    pub fn stalled_on(&self, descriptor: u8) -> String {
        format!("exec {descriptor}<>'{}'", self.0.display())
    }

    /// Puts the pipe on a descriptor, with no reader left.
    pub fn abandoned_on(&self, descriptor: u8) -> String {
        format!("exec 9<>'{0}' {descriptor}>'{0}' 9<&-", self.0.display())
    }

    pub fn reader(&self) -> File {
        File::open(&self.0).unwrap()
    }

    pub fn writer(&self) -> File {
        File::options().write(true).open(&self.0).unwrap()
    }
}

//! Policies from disk.

use std::io;
use std::path::Path;

use pegel_core::policy::Surroundings;
use pegel_core::{Policy, PolicyError};

/// This process's environment variables and files.
#[derive(Clone, Copy, Debug)]
pub struct Machine;

impl Surroundings for Machine {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn io::Read>> {
        Ok(Box::new(std::fs::File::open(path)?))
    }
}

/// Reads, checks and compiles a policy file.
///
/// # Errors
/// The file cannot be read, or has faults.
pub fn load_policy(path: impl AsRef<Path>) -> Result<Policy, PolicyError> {
    Policy::load(path.as_ref(), &Machine)
}

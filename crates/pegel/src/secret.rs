//! Fresh credentials, and files that only their owner can read.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::anyhow;

/// 256 random bits, in characters that need no quoting anywhere.
pub(crate) fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gave no random bytes: {error}"))?;
    Ok(hex::encode(bytes))
}

/// An API key of 160 random bits. Its prefix lets a scanner for leaked secrets know it.
pub(crate) fn new_key() -> anyhow::Result<String> {
    Ok(format!("pegel_{:.40}", new_secret()?))
}

/// Writes a file that does not exist yet. One that `is_secret` is never readable by others, even briefly.
pub(crate) fn create_file(path: &Path, text: &str, is_secret: bool) -> io::Result<()> {
    let mode = if is_secret { 0o600 } else { 0o666 };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes()).inspect_err(|_| _ = std::fs::remove_file(path))
}

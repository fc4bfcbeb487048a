//! Where the admin token comes from.

use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use anyhow::Context;
use pegel_core::policy::Token;

use crate::cli::Exit;
use crate::secret;

const VARIABLE: &str = "PEGEL_ADMIN_TOKEN";

/// The token of the environment, or else that of `file`.
pub(crate) fn find(file: &Path) -> anyhow::Result<Token> {
    let (text, source) = match variable() {
        Some(text) => (text, VARIABLE.into()),
        None => {
            let missing =
                || format!("{VARIABLE} is not set, and the token in {} cannot be read", file.display());
            (fs::read_to_string(file).with_context(missing)?, file.display().to_string())
        }
    };
    Ok(Token::try_from(text).map_err(|why| Exit::Usage(format!("{source}: {why}")))?)
}

/// The same, but it makes the file if there is no token yet.
pub(crate) fn find_or_make(file: &Path) -> anyhow::Result<Token> {
    if variable().is_none() {
        let new = secret::new_secret()?;
        match secret::create_file(file, &format!("{new}\n"), true) {
            Ok(()) => {
                tracing::info!(file = %file.display(), "made an admin token; `pegel dashboard` prints a link")
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => {
                // A policy in a read-only folder is common, and no reason to stop the traffic.
                let file = file.display();
                tracing::warn!(%file, %error, "no admin token can be saved, so the admin API stays closed; set {VARIABLE}");
                return Token::try_from(new).map_err(anyhow::Error::msg);
            }
        }
    }
    find(file)
}

fn variable() -> Option<String> {
    env::var_os(VARIABLE).filter(|text| !text.is_empty()).map(|text| text.to_string_lossy().into_owned())
}

//! `pegel keys`.

use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use http::Method;
use serde_json::{Value, json};

use super::api::item;
use super::{Session, or_dash};
use crate::admin::keys::Key;
use crate::cli::table::Table;

const KEYS: &str = "/v1/keys";

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// Create a key, and show its secret once
    Create {
        /// The name under which its usage is counted [default: a random one]
        id: Option<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// List the keys of the store and of the keys file
    List {
        /// Only keys whose id starts with this
        prefix: Option<String>,
    },
    /// Change a key's plan, attributes, expiry or note
    Update {
        id: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Give a key a new secret, and keep its usage
    Rotate {
        id: String,
        /// How long the earlier secrets go on working [default: 1d]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<String>,
    },
    /// End a key for good
    Revoke {
        id: String,
        /// For the audit trail
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(Args)]
pub(in crate::cli) struct Fields {
    /// One of the policy's plans
    #[arg(long)]
    plan: Option<String>,
    /// The user whom it belongs to
    #[arg(long)]
    user: Option<String>,
    /// Any verified attribute; an empty value removes it
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    attributes: Vec<(String, String)>,
    /// A duration (90d), a day (friday, 2027-03-05), an RFC 3339 time, or never
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Any text, such as what it is for
    #[arg(long)]
    note: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

impl Fields {
    fn body(self) -> Value {
        let named = [("plan", self.plan), ("user", self.user)].into_iter();
        let named = named.filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let attributes: BTreeMap<_, _> = self.attributes.into_iter().chain(named).collect();
        json!({ "attributes": attributes, "expires_at": self.expires, "note": self.note })
    }
}

pub(super) async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    let api = &session.api;
    let request = match command {
        Command::List { prefix } => {
            let keys = api.list(KEYS, &[("prefix", prefix)], usize::MAX).await?;
            return session.list(&keys, "There are no such keys. `pegel keys create` makes one.", table);
        }
        Command::Create { id, fields } => {
            let mut body = fields.body();
            body["id"] = id.into();
            api.request(Method::POST, KEYS).json(&body)
        }
        Command::Update { id, fields } => api.request(Method::PATCH, &item(KEYS, &id)).json(&fields.body()),
        Command::Rotate { id, overlap } => {
            api.request(Method::POST, &(item(KEYS, &id) + "/rotate")).json(&json!({ "overlap": overlap }))
        }
        Command::Revoke { id, reason } => {
            api.request(Method::DELETE, &item(KEYS, &id)).query(&[("reason", reason)])
        }
    };
    session.print(&api.read(request).await?, |key: &Key| {
        let mut text = table(std::slice::from_ref(key)).to_string();
        if let Some(secret) = &key.secret {
            text += &format!("\nIts secret is shown only this once:\n{secret}\n");
        }
        if let Some(end) = key.overlap_until {
            text += &format!("\nThe earlier secret works until {end}.\n");
        }
        text
    })
}

pub(super) fn table(keys: &[Key]) -> Table {
    let mut table = Table::new(["ID", "STATUS", "SOURCE", "ATTRIBUTES", "EXPIRES", "NOTE"]);
    for key in keys {
        let attributes: Vec<_> =
            key.attributes.iter().map(|(name, value)| format!("{name}={value}")).collect();
        table.row([
            key.id.clone(),
            format!("{:?}", key.status).to_lowercase(),
            (if key.is_in_file { "file" } else { "store" }).into(),
            attributes.join(" "),
            or_dash(key.expires_at),
            key.note.clone().unwrap_or_default(),
        ]);
    }
    table
}

//! The client of the admin API.

use std::env;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use http::{Method, StatusCode};
use pegel_core::policy::{Admin, ListenAddress, Token};
use pegel_limiter::Machine;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::admin::page::Page;
use crate::admin::problem::Problem;
use crate::admin::{dashboard_link, token};
use crate::cli::{Config, Exit};
use crate::http_client;

const PATIENCE: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 1_000;

// Where the gateway is.
#[derive(Args)]
pub(in crate::cli) struct Connection {
    /// The gateway's admin listener [default: PEGEL_ADMIN_LISTEN, or that of the policy]
    #[arg(long, global = true, env = "PEGEL_ADMIN_URL", value_name = "URL")]
    admin_url: Option<String>,
}

pub(super) struct Api {
    client: Client,
    url: String,
    token: Token,
}

impl Connection {
    pub(super) fn open(self, config: &Config) -> anyhow::Result<Api> {
        let has_policy = config.named.is_some() || config.path().exists();
        let (admin, has_tls) =
            if has_policy { Admin::locate(config.path(), &Machine)? } else { Default::default() };
        let url = match self.admin_url {
            Some(url) if url.contains("://") => url.trim_end_matches('/').into(),
            Some(address) => format!("http://{address}"),
            None => {
                let listen = env::var("PEGEL_ADMIN_LISTEN").map_or(Ok(admin.listen), |text| text.parse());
                let ListenAddress(address) =
                    listen.map_err(|why| Exit::Usage(format!("PEGEL_ADMIN_LISTEN: {why}")))?;
                format!("{}://{}", if has_tls { "https" } else { "http" }, http_client::reachable(address))
            }
        };
        let client = http_client::builder(&url).connect_timeout(PATIENCE).read_timeout(PATIENCE).build()?;
        Ok(Api { client, url, token: token::find(&admin.token_file)? })
    }
}

/// The path of one item of a collection.
pub(super) fn item(collection: &str, id: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

impl Api {
    pub(super) fn dashboard_link(&self) -> String {
        dashboard_link(&self.url, &self.token)
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request =
            self.client.request(method, format!("{}{path}", self.url)).bearer_auth(self.token.reveal());
        match ["SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok()) {
            Some(user) => {
                request.header("pegel-actor", utf8_percent_encode(&user, NON_ALPHANUMERIC).to_string())
            }
            None => request,
        }
    }

    /// An answer that is no success becomes an error, and a 400 one of usage.
    pub(super) async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!(
                "no gateway answers at {} ({cause}); start `pegel serve`, or pass `--admin-url`",
                self.url
            )
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let foreign = || format!("{} answered {status}, and is no admin listener of Pegel", self.url);
        let Problem { detail, .. } = response.json().await.map_err(|_| anyhow!(foreign()))?;
        Err(if status == StatusCode::BAD_REQUEST { Exit::Usage(detail).into() } else { anyhow!(detail) })
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let response = self.send(request).await?;
        response
            .json()
            .await
            .with_context(|| format!("{} did not answer as Pegel's admin listener does", self.url))
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.read(self.request(Method::GET, path).query(query)).await
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.read(self.request(Method::POST, path).json(body)).await
    }

    pub(super) async fn delete(&self, collection: &str, id: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, &item(collection, id))).await.map(drop)
    }

    /// The first `most` items of a list.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        most: usize,
    ) -> anyhow::Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < most {
            let request = self.request(Method::GET, path).query(query).query(&[("cursor", cursor)]);
            let page: Page<T> =
                self.read(request.query(&[("page_size", PAGE_SIZE.min(most - items.len()))])).await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
    }
}

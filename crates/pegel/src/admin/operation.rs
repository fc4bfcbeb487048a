//! An operation of the admin API. One declaration gives both its route and its part of the OpenAPI document.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, StatusCode};
use parking_lot::MutexGuard;
use pegel_core::Policy;
use pegel_core::limit::Limit;
use pegel_limiter::Limiter;
use percent_encoding::percent_decode;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::page::{Page, Paging};
use super::{Problem, Response, json_response, response};
use crate::gateway::Node;
use crate::monitor::{History, Monitor};

const LONGEST_ACTOR: usize = 100;

type Outcome = BoxFuture<'static, Result<Response, Problem>>;
type Handler = dyn Fn(Call, Map<String, Value>) -> Result<Outcome, Problem> + Send + Sync;

pub(super) struct Operation {
    pub(super) method: Method,
    /// It may have one segment `{id}`.
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) status: StatusCode,
    pub(super) is_paged: bool,
    /// The query of a GET or DELETE, or else the body.
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    pub(super) output: fn(&mut SchemaGenerator) -> Schema,
    /// What it can answer besides JSON.
    pub(super) other_media_type: Option<&'static str>,
    handler: Box<Handler>,
}

/// The input of an operation that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// What every operation has at hand.
pub(super) struct Call {
    pub(super) limiter: Limiter,
    monitor: Arc<Monitor>,
    /// The path's `{id}`.
    pub(super) id: String,
    /// Who the client says that it acts for.
    pub(super) actor: Option<String>,
    pub(super) peer: IpAddr,
}

impl Call {
    pub(super) fn new(node: &Node, head: &Parts, id: String, peer: IpAddr) -> Self {
        let actor =
            head.headers.get("pegel-actor").map(|name| percent_decode(name.as_bytes()).decode_utf8_lossy());
        let actor = actor.map(|name| name.chars().take(LONGEST_ACTOR).collect());
        Self { limiter: node.live().limiter().clone(), monitor: Arc::clone(&node.monitor), id, actor, peer }
    }

    pub(super) fn policy(&self) -> &Policy {
        self.limiter.policy()
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.monitor.history(self.limiter.now())
    }

    pub(super) fn limit(&self, name: &str) -> Result<&Limit, Problem> {
        let known = self.policy().limits.iter().map(|limit| &*limit.name);
        self.policy().limit(name).ok_or_else(|| Problem::unknown("limit", name, known))
    }
}

impl Operation {
    /// `route` is a method and a path. An output of `()` is a 204.
    pub(super) fn new<I, O, F>(
        route: (Method, &'static str),
        summary: &'static str,
        handler: fn(Call, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O, Problem>> + Send + 'static,
    {
        let status = if size_of::<O>() == 0 { StatusCode::NO_CONTENT } else { StatusCode::OK };
        let handler = move |call, input| Ok(answered(handler(call, typed(input)?)));
        Self { status, ..Self::of::<I, O>(route, summary, handler) }
    }

    pub(super) fn list<I, T, F>(
        path: &'static str,
        summary: &'static str,
        handler: fn(Call, I, Paging) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        T: Serialize + JsonSchema,
        F: Future<Output = Result<Page<T>, Problem>> + Send + 'static,
    {
        let handler = move |call, mut input: Map<String, Value>| {
            let mut take = |name| input.remove(name).and_then(|value| value.as_str().map(str::to_owned));
            let paging = Paging::new(take("cursor"), take("page_size").as_deref())?;
            Ok(answered(handler(call, typed(input)?, paging)))
        };
        Self { is_paged: true, ..Self::of::<I, Page<T>>((Method::GET, path), summary, handler) }
    }

    /// An operation whose handler makes its own response: JSON in the form of `O`, or CSV.
    pub(super) fn download<I, O>(
        path: &'static str,
        summary: &'static str,
        handler: fn(Call, I) -> Result<Response, Problem>,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: JsonSchema,
    {
        let handler =
            move |call, input| Ok(Box::pin(std::future::ready(handler(call, typed(input)?))) as Outcome);
        Self { other_media_type: Some("text/csv"), ..Self::of::<I, O>((Method::GET, path), summary, handler) }
    }

    fn of<I: JsonSchema, O: JsonSchema>(
        (method, path): (Method, &'static str),
        summary: &'static str,
        handler: impl Fn(Call, Map<String, Value>) -> Result<Outcome, Problem> + Send + Sync + 'static,
    ) -> Self {
        let (input, output, handler) =
            (I::json_schema, SchemaGenerator::subschema_for::<O>, Box::new(handler));
        Self {
            method,
            path,
            summary,
            status: StatusCode::OK,
            is_paged: false,
            input,
            output,
            other_media_type: None,
            handler,
        }
    }

    pub(super) fn creating(self) -> Self {
        Self { status: StatusCode::CREATED, ..self }
    }

    pub(super) fn has_body(&self) -> bool {
        !matches!(self.method, Method::GET | Method::DELETE)
    }

    pub(super) async fn run(&self, call: Call, head: &Parts, body: &[u8]) -> Result<Response, Problem> {
        let mut input = Map::new();
        for (name, value) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
            if self.has_body() {
                return Err(Problem::invalid("this operation takes its input as a JSON body, and no query"));
            } else if input.insert(name.to_string(), value.into()).is_some() {
                return Err(Problem::invalid(format!("the query has `{name}` twice")));
            }
        }
        if self.has_body() && !body.is_empty() {
            input = serde_json::from_slice(body)
                .map_err(|error| Problem::invalid(format!("the body is no JSON object: {error}")))?;
        }
        let mut answer = (self.handler)(call, input)?.await?;
        if self.status == StatusCode::NO_CONTENT {
            answer = response(self.status, "application/json", "");
        }
        *answer.status_mut() = self.status;
        Ok(answer)
    }

    /// The `{id}` in `path`, or an empty one, if the path is this operation's.
    fn id_in(&self, path: &str) -> Option<String> {
        let Some((before, after)) = self.path.split_once("{id}") else {
            return (self.path == path).then(String::new);
        };
        let id = path
            .strip_prefix(before)?
            .strip_suffix(after)
            .filter(|id| !id.is_empty() && !id.contains('/'))?;
        Some(percent_decode(id.as_bytes()).decode_utf8().ok()?.into())
    }
}

/// The operation for a request, and the `{id}` in its path.
pub(super) fn find<'o>(
    operations: &'o [Operation],
    method: &Method,
    path: &str,
) -> Result<(&'o Operation, String), Problem> {
    let mut allowed = Vec::new();
    for (operation, id) in operations.iter().filter_map(|operation| Some((operation, operation.id_in(path)?)))
    {
        if operation.method == method {
            return Ok((operation, id));
        }
        allowed.push(operation.method.as_str());
    }
    if allowed.is_empty() {
        return Err(Problem::missing("there is no such path; /openapi.json lists them"));
    }
    Err(Problem::wrong_method(&allowed.join(", ")))
}

fn typed<I: DeserializeOwned>(input: Map<String, Value>) -> Result<I, Problem> {
    serde_json::from_value(input.into()).map_err(Problem::invalid)
}

fn answered<O: Serialize>(work: impl Future<Output = Result<O, Problem>> + Send + 'static) -> Outcome {
    Box::pin(async { Ok(json_response(StatusCode::OK, &work.await?)) })
}

//! The OpenAPI document of the admin API.

use http::StatusCode;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::page::Paging;
use super::{Operation, Problem};

pub(super) fn document(operations: &[Operation]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({
        "/healthz": { "get": plain("Whether the process answers", "application/json") },
        "/readyz": { "get": plain("Whether the node takes requests; `?store=required` needs its store too", "application/json") },
        "/metrics": { "get": plain("This node's metrics, for Prometheus", "text/plain") },
    });
    for open in ["/healthz", "/readyz"] {
        paths[open]["get"]["security"] = json!([]);
    }
    for operation in operations {
        paths[operation.path][operation.method.as_str().to_lowercase()] = describe(operation, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Pegel admin API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": generator.take_definitions(true),
        },
    })
}

fn plain(summary: &str, media_type: &str) -> Value {
    let content = json!({ media_type: {}, Problem::MEDIA_TYPE: {} });
    json!({ "summary": summary, "responses": { "default": { "description": summary, "content": content } } })
}

fn describe(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let mut success = json!({ "description": operation.status.canonical_reason() });
    if operation.status != StatusCode::NO_CONTENT {
        success["content"]["application/json"]["schema"] = (operation.output)(generator).into();
    }
    if let Some(media_type) = operation.other_media_type {
        success["content"][media_type]["schema"] = json!({ "type": "string" });
    }
    let problem = json!({ Problem::MEDIA_TYPE: { "schema": generator.subschema_for::<Problem>() } });
    let failure = json!({ "description": "Why it was not done", "content": problem });
    let responses = json!({ operation.status.as_str(): success, "default": failure });
    let mut described = json!({ "summary": operation.summary, "responses": responses });

    let (input, mut parameters) = (Value::from((operation.input)(generator)), Vec::new());
    if operation.path.contains("{id}") {
        parameters
            .push(json!({ "name": "id", "in": "path", "required": true, "schema": { "type": "string" } }));
    }
    let in_query = |name: &str, schema: &Value| json!({ "name": name, "in": "query", "schema": schema });
    if operation.has_body() {
        described["requestBody"] = json!({ "content": { "application/json": { "schema": input } } });
    } else if let Some(fields) = input["properties"].as_object() {
        parameters.extend(fields.iter().map(|(name, schema)| in_query(name, schema)));
    }
    if operation.is_paged {
        let size = json!({ "type": "integer", "minimum": 1, "maximum": Paging::LARGEST_SIZE, "default": Paging::USUAL_SIZE });
        let cursor = json!({ "type": "string", "description": "The `next` of the page before." });
        parameters.extend([in_query("page_size", &size), in_query("cursor", &cursor)]);
    }
    described["parameters"] = parameters.into();
    described
}

//! The OpenAPI document. Its schemas come from the types that read the calls.

use bytes::Bytes;
use http::Response;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::answer::Answer;
use super::form::{Check, Outcome, Renewal};

pub(crate) fn openapi() -> Response<Bytes> {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut sent = settings.into_generator();
    let one_or_many = |one: Value| json!({ "oneOf": [one, { "type": "array", "items": one }] });
    let mut answer =
        content("application/json", &one_or_many(json!({ "$ref": "#/components/schemas/Answer" })));
    answer["description"] = "The decision, or one for each check of an array.".into();

    let paths = json!({
        "/v1/check": { "post": {
            "operationId": "check",
            "summary": "Decide a request, or each of an array",
            "requestBody": content("application/json", &one_or_many(sent.subschema_for::<Check<'_>>().into())),
            "responses": { "200": answer, "default": problem("The call is at fault, and nothing was charged.") },
        } },
        "/v1/leases/{id}/settle": lease("settle", "Report how a request ended", &sent.subschema_for::<Outcome>().into()),
        "/v1/leases/{id}/renew": lease("renew", "Keep a request's places; 410 once they are lost", &sent.subschema_for::<Renewal>().into()),
        "/v1/forward-auth": forward_auth("forwardAuth", "The refusal, to hand to the client as it is."),
        "/v1/forward-auth/nginx": forward_auth("forwardAuthForNginx", "403, with the refusal's status in Pegel-Status and its body in Pegel-Body."),
    });
    let mut schemas = sent.take_definitions(true);
    schemas.insert("Answer".into(), Answer::schema());
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "Pegel decision API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{}, { "bearer": [] }, { "token": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "token": { "type": "apiKey", "in": "header", "name": "Pegel-Token" },
            },
        },
    });
    super::json(format!("{document:#}"))
}

fn content(media_type: &str, schema: &Value) -> Value {
    json!({ "content": { media_type: { "schema": schema } } })
}

fn problem(description: &str) -> Value {
    let fields = json!({ "title": { "type": "string" }, "status": { "type": "integer" }, "detail": { "type": "string" } });
    let mut response =
        content("application/problem+json", &json!({ "type": "object", "properties": fields }));
    response["description"] = description.into();
    response
}

fn parameter(name: &str, place: &str) -> Value {
    json!({ "name": name, "in": place, "required": true, "schema": { "type": "string" } })
}

fn lease(id: &str, summary: &str, body: &Value) -> Value {
    json!({ "post": {
        "operationId": id,
        "summary": summary,
        "parameters": [parameter("id", "path")],
        "requestBody": content("application/json", body),
        "responses": {
            "204": { "description": "Done." },
            "404": problem("There is no such lease, or it is settled already."),
            "default": problem("Nothing has changed."),
        },
    } })
}

fn forward_auth(id: &str, refusal: &str) -> Value {
    let parameters =
        ["X-Forwarded-Method", "X-Forwarded-Uri", "X-Forwarded-For"].map(|name| parameter(name, "header"));
    json!({ "get": {
        "operationId": id,
        "summary": "Decide the request whose headers a proxy sends",
        "parameters": parameters,
        "responses": {
            "200": { "description": "It may go on. The headers give its limits and its caller." },
            "default": { "description": refusal },
        },
    } })
}

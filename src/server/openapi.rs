//! The OpenAPI document, made from the same list and types as the routes.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::api::{self, Access, Request, Role, Route, Stored};
use crate::{Error, ledger::Filter, value::Digest};

const SCHEMAS: &str = "#/components/schemas/";
const REFUSALS: [(u16, &str); 9] = [
    (400, "The request is malformed."),
    (401, "The token is missing, unknown, expired or revoked."),
    (403, "The token lacks the role, or the layer does not own the field."),
    (404, "Something that the request names does not exist."),
    (408, "The body came too slowly."),
    (409, "The revision is stale, or a rule refuses the request in the present state."),
    (413, "The request is past a limit."),
    (500, "The machine or the stored data failed."),
    (503, "Nothing was written. Try again after `Retry-After`."),
];

struct OpenApi {
    generator: SchemaGenerator,
    paths: Value,
}

/// The OpenAPI 3.1 document of every route.
pub fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS[1..].into());
    let mut document = OpenApi { generator: settings.into_generator(), paths: json!({}) };
    api::visit_requests(&mut document);
    document.add_streams();

    let body =
        json!({"type": "object", "required": ["error"], "properties": {"error": document.refer::<Error>()}});
    let mut schemas = document.generator.take_definitions(true);
    schemas.insert("Refusal".into(), body);
    let content = json!({"application/json": {"schema": {"$ref": format!("{SCHEMAS}Refusal")}}});
    let refusals = REFUSALS
        .map(|(status, meaning)| (status.to_string(), json!({"description": meaning, "content": content})));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "jobledger", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"token": []}],
        "paths": document.paths,
        "components": {
            "schemas": schemas,
            "responses": Map::from_iter(refusals),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

impl api::Visitor for OpenApi {
    fn visit<R: Request>(&mut self) {
        let request = self.spell_out::<R>();
        let reply = self.refer::<R::Reply>();
        self.add(&R::ROUTE, request, json!({"application/json": {"schema": reply}}));
    }
}

impl OpenApi {
    /// Describes a route whose fields are those of the object schema `request`.
    fn add(&mut self, route: &Route, mut request: Value, reply: Value) -> &mut Value {
        let summary = take(&mut request, "description");
        let mut parameters: Vec<Value> = route
            .path_fields()
            .map(|name| parameter(name, "path", take(&mut request["properties"], name), true))
            .collect();
        let mut required = request["required"].as_array().cloned().unwrap_or_default();
        required.retain(|name| route.path_fields().all(|in_path| name != in_path));
        let fields = request["properties"].as_object().into_iter().flatten();
        if !route.has_body() {
            let in_query = |(name, schema): (&String, &Value)| {
                parameter(name, "query", schema.clone(), required.contains(&json!(name)))
            };
            parameters.extend(fields.map(in_query));
        } else if request["properties"].get("key").is_some() {
            let key = json!({"type": "string", "minLength": 1, "maxLength": 255, "description": "The same as `key` in the body."});
            parameters.push(parameter("Idempotency-Key", "header", key, false));
        }
        let refusals = REFUSALS.map(|(status, _)| {
            (status.to_string(), json!({"$ref": format!("#/components/responses/{status}")}))
        });
        let mut responses = Map::from_iter(refusals);
        responses.insert(route.status.to_string(), json!({"description": "Done.", "content": reply}));

        let operation = &mut self.paths[route.path][route.method.to_lowercase()];
        *operation = json!({
            "operationId": route.name,
            "summary": summary,
            "description": admitted(route.access),
            "tags": [route.path.trim_start_matches("/v1").split('/').nth(1)],
            "parameters": parameters,
            "responses": responses,
        });
        if route.has_body() {
            let is_required = !required.is_empty();
            request["required"] = required.into();
            operation["requestBody"] =
                json!({"required": is_required, "content": {"application/json": {"schema": request}}});
        }
        operation
    }

    fn add_streams(&mut self) {
        let described = |text: &str| json!({"description": text, "properties": {}});
        let bytes = json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}});

        let mut filter = self.spell_out::<Filter>();
        filter["description"] =
            "Server-sent events: each match once, in order. Its `id` is its position.".into();
        for only_in_pages in ["before", "limit", "newest_first"] {
            take(&mut filter["properties"], only_in_pages);
        }
        let last = json!({"type": "integer", "minimum": 0, "description": "Goes on after this position, in place of `after`."});
        let follow = self.add(
            &Route::FOLLOW_EVENTS,
            filter,
            json!({"text/event-stream": {"schema": {"type": "string"}}}),
        );
        if let Some(parameters) = follow["parameters"].as_array_mut() {
            parameters.push(parameter("Last-Event-ID", "header", last, false));
        }

        let mut named = described("An artifact's bytes.");
        named["properties"]["sha256"] = self.refer::<Digest>();
        self.add(&Route::GET_ARTIFACT, named, bytes.clone());
        let stored = json!({"application/json": {"schema": self.refer::<Stored>()}});
        let store = self.add(
            &Route::STORE_ARTIFACT,
            described("Stores the body as an artifact. It is safe to repeat."),
            stored,
        );
        store["requestBody"] = json!({"content": bytes});

        self.add(
            &Route::GET_METRICS,
            described("Metrics, for Prometheus."),
            json!({"application/openmetrics-text": {}}),
        );
        let health = Route { name: "GetHealth", path: "/health", ..Route::GET_METRICS };
        let health =
            self.add(&health, described("Whether the ledger can be read."), json!({"application/json": {}}));
        (health["security"], health["description"]) = (json!([]), "It needs no token.".into());
    }

    fn refer<T: JsonSchema>(&mut self) -> Value {
        self.generator.subschema_for::<T>().into()
    }

    /// The schema of `T` with its fields in place, even if it only wraps another type.
    fn spell_out<T: JsonSchema>(&mut self) -> Value {
        let schema = Value::from(T::json_schema(&mut self.generator));
        let wrapped = schema["$ref"]
            .as_str()
            .and_then(|to| self.generator.definitions().get(to.strip_prefix(SCHEMAS)?));
        let mut spelt = wrapped.unwrap_or(&schema).clone();
        spelt["description"] = schema["description"].clone();
        if spelt["properties"].is_null() {
            spelt["properties"] = json!({});
        }
        spelt
    }
}

/// A URL or a header cannot hold `null`, so that is taken out of the schema.
fn parameter(name: &str, place: &str, mut schema: Value, is_required: bool) -> Value {
    let description = take(&mut schema, "description");
    if let Some(present) = schema["anyOf"].get(0) {
        schema = present.clone();
    } else if let Some(present) = schema["type"].get(0).cloned() {
        schema["type"] = present;
    }
    take(&mut schema, "default");
    json!({"name": name, "in": place, "required": is_required, "description": description.as_str().unwrap_or_default(), "schema": schema})
}

fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}

fn admitted(access: Access) -> String {
    let own = match access.0 {
        roles if roles.contains(&Role::Run) || roles.contains(&Role::Worker) => {
            " `run:WORKFLOW` reaches only the runs that it started, and a worker only the jobs that it holds."
        }
        _ => "",
    };
    format!("It needs {access}.{own}")
}

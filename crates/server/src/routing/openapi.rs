//! Builds the OpenAPI document as routes are added.
//!
//! The [`Document`] starts an [`Operation`] for each route, and the route's own module fills in the
//! rest. Schemas are generated from the types that the handlers parse and return.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use toolgate_gateway::catalog;

use crate::access::Guard;
use crate::http::ApiError;

pub(super) struct Document {
    paths: Value,
    types: SchemaGenerator,
}

/// One route's description. It starts out with no request body, and a JSON object as the response.
pub(crate) struct Operation<'a> {
    json: &'a mut Value,
    types: &'a mut SchemaGenerator,
}

impl Document {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { paths: json!({}), types: settings.into_generator() }
    }

    pub(super) fn describe(
        &mut self,
        guard: Guard,
        route: &str,
        id: &str,
        summary: &str,
    ) -> Operation<'_> {
        let (method, path) = super::split(route);
        let json = &mut self.paths[path][method.unwrap_or(Method::POST).as_str().to_lowercase()];
        let ok = json!({"description": "OK", "content": json_content(json!({"type": "object"}))});
        *json = json!({"operationId": id, "summary": summary, "parameters": [], "responses": {"200": ok}});
        if guard == Guard::Operator {
            json["security"] = json!([{"operator": []}]);
        }
        let mut operation = Operation { json, types: &mut self.types };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation = operation.parameter(
                json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
            );
        }
        operation.failures(&[("default", "Refused")])
    }

    pub(super) fn finish(&mut self, prefix: &str) -> Value {
        let mut schemas = self.types.take_definitions(true);
        for tool in catalog() {
            schemas.insert(format!("{}_params", tool.name), tool.parameters().clone());
        }
        json!({
            "openapi": "3.1.0",
            "info": {"title": "toolgate", "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": if prefix.is_empty() { "/" } else { prefix }}],
            "security": [{"bearer": []}, {"apiKey": []}, {}],
            "paths": self.paths,
            "components": {
                "schemas": Value::Object(schemas),
                "securitySchemes": {
                    "bearer": {"type": "http", "scheme": "bearer"},
                    "operator": {"type": "http", "scheme": "bearer"},
                    "apiKey": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
                },
            },
        })
    }
}

impl Operation<'_> {
    /// Returns the schema of `T`, and adds the named types in it to the document's components.
    pub(crate) fn schema<T: JsonSchema>(&mut self) -> Value {
        self.types.subschema_for::<T>().into()
    }

    pub(crate) fn parameter(self, parameter: Value) -> Self {
        self.json["parameters"].as_array_mut().expect("it starts as an array").push(parameter);
        self
    }

    pub(crate) fn header(self, name: &str, description: &str) -> Self {
        self.parameter(json!({
            "name": name, "in": "header", "description": description, "schema": {"type": "string"},
        }))
    }

    /// `kind` is a type of JSON Schema.
    pub(crate) fn query(self, name: &str, kind: &str, description: &str) -> Self {
        self.parameter(json!({"name": name, "in": "query", "description": description, "schema": {"type": kind}}))
    }

    pub(crate) fn agent_header(self) -> Self {
        self.header("x-agent", "A configured agent that has no keys of its own")
    }

    /// Describes a JSON request body that may be left out.
    pub(crate) fn accepts<T: JsonSchema>(mut self) -> Self {
        self.json["requestBody"]["content"] = json_content(self.schema::<T>());
        self
    }

    /// Describes a JSON request body that must be sent.
    pub(crate) fn requires<T: JsonSchema>(mut self) -> Self {
        let schema = self.schema::<T>();
        self.requires_content(json_content(schema))
    }

    pub(crate) fn requires_content(self, content: Value) -> Self {
        self.json["requestBody"] = json!({"required": true, "content": content});
        self
    }

    pub(crate) fn returns<T: JsonSchema>(mut self) -> Self {
        self.json["responses"]["200"]["content"] = json_content(self.schema::<T>());
        self
    }

    /// Describes a response that has one of these media types, and no schema.
    pub(crate) fn returns_media(self, types: &[&str]) -> Self {
        self.json["responses"]["200"]["content"] =
            types.iter().map(|&name| (name, json!({}))).collect();
        self
    }

    /// Replaces the whole description of the 200 response.
    pub(crate) fn success(self, response: Value) -> Self {
        self.json["responses"]["200"] = response;
        self
    }

    /// Replaces the error responses with these, each a status and its meaning.
    pub(crate) fn failures(mut self, failures: &[(&str, &str)]) -> Self {
        let content = json_content(self.schema::<ApiError>());
        let mut responses = json!({"200": self.json["responses"]["200"]});
        for (status, meaning) in failures {
            responses[status] = json!({"description": meaning, "content": content});
        }
        self.json["responses"] = responses;
        self
    }
}

pub(crate) fn json_content(schema: Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

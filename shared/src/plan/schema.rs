//! The JSON Schema of a plan, for editors.

use serde_json::{Map, Value, json};

use super::keys;
use crate::step::syntax::Rule;
use crate::step::syntax::keys::{Shape, Table};

pub fn json_schema() -> Value {
    let mut schema = table(&keys::PLAN);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["dependencies"] = json!({ "steps": ["target"] });
    schema["title"] = json!("dialhome plan");
    schema["definitions"] = json!({
        // Where text is expected, any scalar is the text typed.
        "text": { "type": ["string", "number", "boolean"] },
        "step": table(&keys::STEP),
        "template": { "type": "string", "pattern": r"\$\{\{" },
    });
    schema
}

fn table(table: &Table) -> Value {
    let properties: Map<String, Value> = table
        .keys
        .iter()
        .map(|key| {
            (
                key.name.to_owned(),
                json!({ "description": key.help, "anyOf": forms(&key.shape) }),
            )
        })
        .collect();
    let mut schema =
        json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let required: Vec<&str> = table
        .keys
        .iter()
        .filter(|key| key.required)
        .map(|key| key.name)
        .collect();
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    if !table.one_of.is_empty() {
        schema["oneOf"] = table
            .one_of
            .iter()
            .map(|name| json!({ "required": [name] }))
            .collect();
    }
    schema
}

/// The ways in which a value may be written.
fn forms(shape: &Shape) -> Vec<Value> {
    let text = json!({ "$ref": "#/definitions/text" });
    let template = json!({ "$ref": "#/definitions/template" });
    match shape {
        Shape::Text(Rule::Mode) => {
            vec![
                json!({ "type": ["string", "integer"], "pattern": "^(0o|0)?[0-7]{1,4}$" }),
                template,
            ]
        }
        Shape::Text(Rule::Http) => {
            vec![
                json!({ "type": "string", "pattern": "^https?://" }),
                template,
            ]
        }
        Shape::Text(_) => vec![text],
        Shape::Flag => vec![json!({ "enum": [true, false, "true", "false"] }), template],
        Shape::Count => vec![json!({ "type": "integer", "minimum": 0 }), template],
        Shape::Duration => vec![
            json!({ "type": "string", "pattern": "^([0-9.]+ *[a-z]+ *)+$" }),
            template,
        ],
        Shape::Choice(choices) => vec![json!({ "enum": choices }), template],
        Shape::Command => vec![
            json!({ "type": "array", "minItems": 1, "items": text }),
            text,
        ],
        Shape::Names => vec![json!({ "type": "array", "items": text }), text],
        Shape::Entries => vec![
            json!({ "type": "object", "additionalProperties": text }),
            template,
        ],
        Shape::Env => vec![json!({
            "type": "object",
            "propertyNames": { "pattern": "^[A-Za-z_][A-Za-z0-9_]*$" },
            "additionalProperties": text,
        })],
        Shape::Vars => vec![json!({ "type": ["object", "null"] })],
        Shape::Steps => {
            vec![
                json!({ "type": "array", "minItems": 1, "items": { "$ref": "#/definitions/step" } }),
            ]
        }
        Shape::Stages => {
            vec![json!({ "type": "array", "minItems": 1, "items": table(&keys::STAGE) })]
        }
        Shape::Share => {
            vec![
                json!({ "type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%?$" }),
                template,
            ]
        }
        Shape::List => vec![json!({ "type": "array" }), template],
        Shape::Named(keys) => {
            vec![json!({ "type": "object", "additionalProperties": table(keys) })]
        }
        Shape::Bare => vec![json!({ "enum": [true, null] })],
        Shape::False => vec![json!({ "const": false })],
        Shape::Map(keys) => vec![table(keys)],
        Shape::Either(shapes) => shapes.iter().flat_map(forms).collect(),
    }
}

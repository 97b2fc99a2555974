//! plan_class_spec.xml. Muster's plan classes have the same fields.

use std::path::Path;

use muster_boinc::tree::{Fault, Node};
use muster_dispatch::{PlanClass, Policy, Rulebook};
use serde_json::{Map, Value, json};

use crate::{Plan, Verdict};

fn class_with(field: &str, value: &Value) -> Result<PlanClass, serde_json::Error> {
    serde_json::from_value(json!({field: value}))
}

/// The text as the type that the field has. `None` if there is no such field.
fn typed(field: &Node) -> Result<Option<Value>, Fault> {
    let number = field.text.parse::<f64>().ok().filter(|number| number.is_finite());
    let whole = number.filter(|number| number.fract() == 0.0).map(|number| number as i64);
    let readings = [
        Some(json!(field.text)),
        whole.map(Value::from),
        number.map(Value::from),
        field.flag().ok().map(Value::from),
        Some(json!([field.text.to_lowercase()])),
        whole.map(|whole| json!([whole])),
    ];
    match (
        readings.into_iter().flatten().find(|value| class_with(&field.name, value).is_ok()),
        class_with(&field.name, &json!(field.text)),
    ) {
        (Some(value), _) => Ok(Some(value)),
        (None, Err(why)) if why.to_string().starts_with("unknown field") => Ok(None),
        (None, why) => {
            Err(field
                .fault(format_args!("cannot be used: {}", why.err().map(|why| why.to_string()).unwrap_or_default())))
        }
    }
}

impl Plan {
    pub fn add_plan_classes(&mut self, path: &Path) -> anyhow::Result<()> {
        self.read(path, Self::plan_classes)
    }

    pub fn plan_classes(&mut self, file: &Node) -> Result<(), Fault> {
        for class in &file.child("plan_classes").ok_or_else(|| file.fault("has no <plan_classes>"))?.children {
            if class.name != "plan_class" {
                return Err(class.fault("is not a <plan_class>"));
            }
            let (name, mut fields) = (&class.required("name")?.text, Map::new());
            for field in class.children.iter().filter(|field| field.name != "name") {
                if self.is_placeholder(field) {
                    continue;
                }
                match (typed(field)?, fields.get_mut(&field.name)) {
                    (Some(Value::Array(more)), Some(Value::Array(list))) => list.extend(more),
                    (Some(value), _) => drop(fields.insert(field.name.clone(), value)),
                    (None, _) => self.report(
                        field,
                        Verdict::Attention,
                        format!("Plan classes have no such field, so {name} does not test it. A rule may do"),
                    ),
                }
                if ["min_wu_id", "max_wu_id", "min_batch", "max_batch"].contains(&&*field.name) {
                    self.report(field, Verdict::Attention, "Muster numbers its own workunits and batches, from 1");
                }
            }
            let setting = ["plan_classes", name];
            if self.policy.contains_key(&Vec::from(setting.map(String::from))) {
                return Err(class.fault(format_args!("defines {name} a second time")));
            }
            let alone: Policy =
                serde_json::from_value(json!({"plan_classes": {name: fields}})).map_err(|why| class.fault(why))?;
            Rulebook::new(alone, &mut Default::default()).map_err(|why| Fault { line: class.line, why })?;
            self.set(class, &setting, fields);
        }
        Ok(())
    }
}

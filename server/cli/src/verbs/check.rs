//! `dialhome check`: finds a plan's errors with no server and no config.

use std::collections::BTreeMap;
use std::path::PathBuf;

use dialhome_shared::limits::Limits;
use dialhome_shared::text::{count, harmless, suggest};
use serde_json::{Value, json};

use crate::failure::{BAD_USAGE, Failure, Result};
use crate::json::{self, Format};
use crate::pairs::{self, Pair};
use crate::{output, plan_file};

#[derive(clap::Args)]
pub struct Args {
    /// Plans in YAML or JSON
    #[arg(required = true, value_name = "PLAN")]
    plans: Vec<PathBuf>,
    #[command(flatten)]
    vars: plan_file::Vars,
    /// Set one of the server's limits for this check, such as plan_text=16MiB (repeatable)
    #[arg(long = "limit", value_name = "KEY=VALUE")]
    limits: Vec<Pair>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self) -> Result {
        let limits = limits(pairs::collect("--limit", self.limits)?).map_err(Failure::usage)?;
        let mut reports = Vec::new();
        let mut all_good = true;
        for path in &self.plans {
            let file = path.display().to_string();
            let checked =
                plan_file::check(path, &self.vars, true, &limits, None).map(|checked| checked.plan);
            all_good &= checked.is_ok();
            match checked {
                Ok(plan) if self.format.json => reports.push(
                    json!({"file": file, "ok": true, "diagnostics": [], "warnings": plan.warnings}),
                ),
                Err(Failure {
                    message,
                    diagnostics,
                    ..
                }) if self.format.json => {
                    let message = diagnostics.first().map_or(&message, |first| &first.message);
                    reports.push(
                        json!({"file": file, "ok": false, "message": message, "diagnostics": diagnostics}),
                    );
                }
                Ok(plan) => {
                    plan.warnings
                        .iter()
                        .for_each(|warning| output::warn(&warning.to_string()));
                    let steps = count(plan.steps.len(), "step");
                    let whom = match &plan.stages[..] {
                        [only] => format!("for `{}`", only.target),
                        stages => format!("in {}", count(stages.len(), "stage")),
                    };
                    output::note(harmless(&format!("{file}: ok, {steps} {whom}")));
                }
                Err(failure) => output::report(&failure),
            }
        }
        let printed = if self.format.json {
            json::print(&reports)
        } else {
            Ok(())
        };
        if all_good {
            printed
        } else {
            Err(Failure::silent(BAD_USAGE))
        }
    }
}

fn limits(changes: BTreeMap<String, String>) -> Result<Limits, String> {
    let mut limits = Limits::default();
    for (key, text) in changes {
        let bad = |cause: serde_json::Error| format!("--limit {key}: {cause}");
        let mut table: BTreeMap<String, Value> =
            serde_json::from_value(json!(limits)).map_err(bad)?;
        let value = match table.get(&key) {
            Some(Value::Number(_)) => {
                json!(
                    text.parse::<u64>()
                        .map_err(|_| format!("--limit {key}: `{text}` is not a whole number"))?
                )
            }
            Some(_) => json!(text),
            None => {
                let known: Vec<&str> = table.keys().map(String::as_str).collect();
                return Err(format!(
                    "there is no limit `{key}`; {}",
                    suggest(&key, &known)
                ));
            }
        };
        table.insert(key.clone(), value);
        limits = serde_json::from_value(json!(table)).map_err(bad)?;
    }
    Ok(limits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_set_by_their_names_in_the_server_config() {
        let set =
            |key: &str, value: &str| limits(BTreeMap::from([(key.to_owned(), value.to_owned())]));
        assert_eq!(
            set("plan_steps", "7").unwrap(),
            Limits {
                plan_steps: 7,
                ..Limits::default()
            }
        );
        assert_eq!(set("plan_text", "1KiB").unwrap().plan_text.0, 1024);
        assert!(
            set("plan_step", "7")
                .unwrap_err()
                .contains("did you mean `plan_steps`")
        );
        assert!(set("file", "big").unwrap_err().contains("not a size"));
    }
}

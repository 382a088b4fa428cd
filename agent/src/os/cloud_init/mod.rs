//! Reads how cloud-init has fared from the files that it leaves, since its own command can hang.

mod liveness;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use dialhome_shared::facts::{CloudInit, CloudInitStatus};
use dialhome_shared::text;
use serde_json::Value;

const RUN: &str = "/run/cloud-init";
pub const LOG: &str = "/var/log/cloud-init-output.log";
/// The `hostname` action writes it, so that cloud-init does not put the old name back.
pub const KEEP_HOSTNAME_FILE: &str = "/etc/cloud/cloud.cfg.d/99-dialhome-hostname.cfg";
const STAGES: [&str; 4] = ["init-local", "init", "modules-config", "modules-final"];
const MAX_JSON_BYTES: u64 = 1 << 20;
const MAX_LISTED: usize = 10;
const LOG_END_BYTES: u64 = 16 << 10;
const LOG_END_LINES: usize = 40;

/// What cloud-init has written about this boot.
#[derive(PartialEq)]
struct Records {
    result: Option<Value>,
    status: Option<Value>,
}

impl Records {
    fn read() -> Self {
        let json = |name: &str| {
            let file = File::open(Path::new(RUN).join(name)).ok()?;
            serde_json::from_str(&std::io::read_to_string(file.take(MAX_JSON_BYTES)).ok()?).ok()
        };
        // The result first: the status is complete by the time that there is one.
        Self {
            result: json("result.json"),
            status: json("status.json"),
        }
    }
}

/// `None` where cloud-init has no part in this boot.
pub fn state() -> Option<CloudInit> {
    let records = Records::read();
    // The records are links, which stay when their files go.
    let has = |name: &str| Path::new(RUN).join(name).symlink_metadata().is_ok();
    if records.result.is_none() && records.status.is_none() {
        if has("disabled") {
            return Some(CloudInit {
                status: CloudInitStatus::Disabled,
                ..CloudInit::default()
            });
        } else if has("result.json") {
            let warning =
                "it has finished, but its result was removed, as by `cloud-init clean`".to_owned();
            return Some(CloudInit {
                status: CloudInitStatus::Done,
                warnings: vec![warning],
                ..CloudInit::default()
            });
        } else if !has("enabled") && !has("status.json") {
            return None;
        }
    }
    let status = records.status.as_ref().unwrap_or(&Value::Null);
    let mut state = judge(records.result.as_ref(), status);
    if state.status == CloudInitStatus::Running
        && let Some(death) = death(status)
        && !liveness::is_shutting_down()
        // It may have moved on while we looked.
        && Records::read() == records
    {
        state.status = CloudInitStatus::Error;
        state.stage = None;
        state.errors.insert(0, death);
    }
    Some(state)
}

/// Each stage that has begun, with its start and its end in seconds, as cloud-init gives them.
pub fn stage_times() -> Vec<(&'static str, f64, Option<f64>)> {
    let status = Records::read().status.unwrap_or_default();
    let times = |stage| {
        Some((
            stage,
            status["v1"][stage]["start"].as_f64()?,
            status["v1"][stage]["finished"].as_f64(),
        ))
    };
    STAGES.into_iter().filter_map(times).collect()
}

/// Why a cloud-init that has no result yet will never have one.
fn death(status: &Value) -> Option<String> {
    match status["v1"]["stage"].as_str() {
        Some(stage) if !status["v1"][stage]["start"].is_null() => {
            (liveness::has_process() == Some(false)).then(|| died_in(stage))
        }
        _ => liveness::idle_final_unit().map(|state| {
            format!("{} or was stopped before its last stage: cloud-final.service is {state}, and is not due to start", CloudInit::DIED)
        }),
    }
}

fn died_in(stage: &str) -> String {
    format!(
        "{} in the stage {}",
        CloudInit::DIED,
        text::shorten(stage, 40)
    )
}

fn judge(result: Option<&Value>, status: &Value) -> CloudInit {
    let stages = STAGES.map(|stage| &status["v1"][stage]);
    // The stages after one that was killed run all the same, and their result does not mention it.
    let latest = stages
        .iter()
        .rposition(|stage| !stage["start"].is_null())
        .unwrap_or(0);
    let killed = stages[..latest]
        .iter()
        .position(|stage| !stage["start"].is_null() && stage["finished"].is_null());
    let reported = result
        .map(|result| &result["v1"])
        .into_iter()
        .chain(stages)
        .map(|part| &part["errors"]);
    let errors: Vec<String> = killed
        .map(|index| died_in(STAGES[index]))
        .into_iter()
        .chain(texts(reported))
        .collect();
    let levels = stages
        .into_iter()
        .filter_map(|stage| stage["recoverable_errors"].as_object())
        .flatten();
    let is_over = result.is_some() || killed.is_some();
    CloudInit {
        status: match (is_over, errors.is_empty()) {
            (false, _) => CloudInitStatus::Running,
            (true, true) => CloudInitStatus::Done,
            (true, false) => CloudInitStatus::Error,
        },
        stage: status["v1"]["stage"]
            .as_str()
            .filter(|_| !is_over)
            .map(|stage| text::shorten(stage, 40)),
        errors,
        warnings: texts(
            levels
                .filter(|(level, _)| *level != "DEPRECATED")
                .map(|(_, list)| list),
        ),
    }
}

/// The distinct items of these lists.
fn texts<'a>(lists: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut found = Vec::new();
    for item in lists.filter_map(Value::as_array).flatten() {
        let item = text::shorten(
            &item
                .as_str()
                .map_or_else(|| item.to_string(), str::to_owned),
            400,
        );
        if found.len() < MAX_LISTED && !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

/// The last lines that user-data's commands printed.
pub fn end_of_log() -> std::io::Result<Vec<u8>> {
    let mut log = File::open(LOG)?;
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(
        log.metadata()?.len().saturating_sub(LOG_END_BYTES),
    ))?;
    log.take(LOG_END_BYTES).read_to_end(&mut bytes)?;
    let lines: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
    Ok(lines[lines.len().saturating_sub(LOG_END_LINES)..].concat())
}

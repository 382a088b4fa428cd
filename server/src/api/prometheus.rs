//! `/metrics`. A figure has node_exporter's name only if it means the same.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use dialhome_shared::api::{DriftVerdict, Metric};
use dialhome_shared::metrics::Totals;
use dialhome_shared::selector::Selector;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::extract::Query;
use super::{By, Shared};
use crate::clock::shown;
use crate::service::Result;

const NODES_AT_ONCE: usize = 500;

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Scrape {
    /// Only these nodes, so that a large fleet can be split between jobs.
    #[param(value_type = Option<String>)]
    selector: Option<Selector>,
}

/// The metrics of the nodes and the server, for Prometheus.
#[utoipa::path(get, path = "/metrics", params(Scrape), responses((status = 200, content_type = "text/plain")))]
pub async fn scrape(
    State(services): Shared,
    Extension(caller): By,
    Query(Scrape { selector }): Query<Scrape>,
) -> Result<impl IntoResponse> {
    let mut page = Exposition::default();
    let mut after = String::new();
    let mut statuses = BTreeMap::from(
        ["online", "offline", "expected", "unapproved", "revoked"].map(|status| (status, 0)),
    );
    while let readings @ [.., (last, _)] = &services
        .nodes
        .readings(&caller, selector.as_ref(), &after, NODES_AT_ONCE, true)
        .await?[..]
    {
        for (node, latest) in readings {
            let status = node.status().as_str();
            *statuses.entry(status).or_default() += 1;
            page.subject = (format!("node=\"{}\"", escape(&node.name)), String::new());
            page.add(
                "dialhome_node_up",
                &[],
                Some(u8::from(node.online)).filter(|_| matches!(status, "online" | "offline")),
            );
            page.add(
                "dialhome_node_expected",
                &[],
                (status == "expected").then_some(1),
            );
            node.drift
                .iter()
                .for_each(|verdict| page.add_drift(verdict));
            if let Some((metric, totals)) = latest.as_ref().filter(|_| node.online) {
                page.subject.1 = format!(" {}", shown(metric.time).0);
                page.add_sample(metric);
                totals.iter().for_each(|totals| page.add_totals(totals));
            }
        }
        after = last.name.clone();
    }
    page.subject = Default::default();
    statuses
        .iter()
        .for_each(|(status, nodes)| page.add("dialhome_nodes", &[("status", status)], Some(nodes)));
    for schedule in services.schedules.schedules(&caller).await? {
        let labels = [("plan", &*schedule.name), ("kind", schedule.kind.as_str())];
        page.add(
            "dialhome_schedule_active",
            &labels,
            Some(u8::from(schedule.status == "active")),
        );
    }
    let (runs, deliveries) = services.nodes.backlog().await?;
    page.add("dialhome_open_runs", &[], Some(runs));
    page.add("dialhome_pending_webhook_calls", &[], Some(deliveries));
    page.add_process();
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        page.families.into_values().collect::<String>(),
    ))
}

#[derive(Default)]
struct Exposition {
    families: BTreeMap<&'static str, String>,
    /// The label and the timestamp of the node whose figures are being added.
    subject: (String, String),
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
}

impl Exposition {
    fn add(&mut self, name: &'static str, labels: &[(&str, &str)], value: Option<impl Display>) {
        let Some(value) = value else { return };
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let family = self
            .families
            .entry(name)
            .or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        let mut all = self.subject.0.clone();
        for (key, text) in labels {
            let _ = write!(
                all,
                "{}{key}=\"{}\"",
                if all.is_empty() { "" } else { "," },
                escape(text)
            );
        }
        let _ = writeln!(family, "{name}{{{all}}} {value}{}", self.subject.1);
    }

    fn add_drift(&mut self, verdict: &DriftVerdict) {
        let plan = ("plan", &*verdict.plan);
        let count = verdict.differs.map(|_| verdict.count);
        self.add("dialhome_node_drifted_steps", &[plan], count);
        self.add(
            "dialhome_node_drift_unknown",
            &[plan],
            Some(u8::from(count.is_none())),
        );
        let checked_at = shown(verdict.checked_at).0 / 1000;
        self.add(
            "dialhome_node_drift_check_timestamp_seconds",
            &[plan],
            Some(checked_at),
        );
        for step in &verdict.steps {
            let labels = [
                plan,
                ("number", &step.number.to_string()),
                ("step", &step.name),
            ];
            self.add("dialhome_node_step_drifted", &labels, Some(1));
        }
    }

    fn add_sample(&mut self, Metric { sample, .. }: &Metric) {
        let free = |total: Option<u64>, used| Some(total?.saturating_sub(used?));
        self.add("node_memory_MemTotal_bytes", &[], sample.memory_total_bytes);
        self.add(
            "node_memory_MemAvailable_bytes",
            &[],
            free(sample.memory_total_bytes, sample.memory_used_bytes),
        );
        self.add("node_memory_SwapTotal_bytes", &[], sample.swap_total_bytes);
        self.add(
            "node_memory_SwapFree_bytes",
            &[],
            free(sample.swap_total_bytes, sample.swap_used_bytes),
        );
        self.add("node_load1", &[], sample.load1);
        self.add("node_load5", &[], sample.load5);
        self.add("node_load15", &[], sample.load15);
        self.add(
            "dialhome_node_clock_skew_seconds",
            &[],
            sample.clock_skew_ms.map(|ms| ms as f64 / 1e3),
        );
        self.add(
            "dialhome_node_round_trip_seconds",
            &[],
            sample.round_trip_ms.map(|ms| ms / 1e3),
        );
        for found in &sample.filesystems {
            let labels = [("mountpoint", &*found.mount), ("fstype", &*found.kind)];
            self.add(
                "node_filesystem_size_bytes",
                &labels,
                Some(found.size_bytes),
            );
            self.add(
                "node_filesystem_avail_bytes",
                &labels,
                Some(found.free_bytes),
            );
            self.add("node_filesystem_files", &labels, found.inodes);
            self.add("node_filesystem_files_free", &labels, found.free_inodes);
            self.add(
                "node_filesystem_readonly",
                &labels,
                Some(u8::from(found.read_only)),
            );
        }
    }

    fn add_totals(&mut self, totals: &Totals) {
        for (cpu, times) in totals.cpus.iter().enumerate() {
            for (mode, ticks) in Totals::MODES.iter().zip(times) {
                self.add(
                    "node_cpu_seconds_total",
                    &[("cpu", &cpu.to_string()), ("mode", mode)],
                    Some(*ticks as f64 / 100.0),
                );
            }
        }
        let pressures = [
            "node_pressure_cpu_waiting_seconds_total",
            "node_pressure_memory_waiting_seconds_total",
            "node_pressure_io_waiting_seconds_total",
        ];
        for (name, micros) in pressures.into_iter().zip(totals.pressure) {
            self.add(name, &[], micros.map(|micros| micros as f64 / 1e6));
        }
        self.add("node_vmstat_oom_kill", &[], totals.oom_kills);
        let disk = [
            ("node_disk_reads_completed_total", 1.0),
            ("node_disk_read_bytes_total", 512.0),
            ("node_disk_read_time_seconds_total", 1e-3),
            ("node_disk_writes_completed_total", 1.0),
            ("node_disk_written_bytes_total", 512.0),
            ("node_disk_write_time_seconds_total", 1e-3),
        ];
        for (device, counts) in &totals.disks {
            for ((name, unit), count) in disk.into_iter().zip(counts) {
                self.add(name, &[("device", device)], Some(*count as f64 * unit));
            }
        }
        let network = [
            "node_network_receive_bytes_total",
            "node_network_receive_errs_total",
            "node_network_transmit_bytes_total",
            "node_network_transmit_errs_total",
        ];
        for (device, counts) in &totals.networks {
            network
                .into_iter()
                .zip(counts)
                .for_each(|(name, count)| self.add(name, &[("device", device)], Some(count)));
        }
    }

    fn add_process(&mut self) {
        self.add(
            "dialhome_build_info",
            &[("version", env!("CARGO_PKG_VERSION"))],
            Some(1),
        );
        let used = getrusage(UsageWho::RUSAGE_SELF)
            .ok()
            .map(|used| used.user_time() + used.system_time());
        self.add(
            "process_cpu_seconds_total",
            &[],
            used.map(|time| time.num_milliseconds() as f64 / 1e3),
        );
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?
                .trim()
                .strip_suffix(" kB")?
                .parse::<u64>()
                .ok()
        });
        self.add(
            "process_resident_memory_bytes",
            &[],
            resident.map(|kibibytes| kibibytes << 10),
        );
        self.add(
            "process_open_fds",
            &[],
            std::fs::read_dir("/proc/self/fd").ok().map(Iterator::count),
        );
    }
}

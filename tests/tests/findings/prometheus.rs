//! Real Prometheus scrapes the server and a real node_exporter, and their figures agree.

use std::collections::BTreeMap;
use std::process::Command;

use dialhome_tests::binaries::command_under;
use dialhome_tests::{Helper, has_program, repository, require, run, wait_for};
use serde_json::Value;

use crate::rig::Rig;

/// A series of each kind, and how far apart two readings up to 3 s apart may be: absolutely, and as a share.
const TOLERANCES: &[(&str, f64, f64)] = &[
    ("node_memory_(MemTotal|SwapTotal)_bytes", 0.0, 0.0),
    ("node_memory_(MemAvailable|SwapFree)_bytes", 64e6, 0.02),
    ("node_load(1|5|15)", 0.5, 0.1),
    ("node_cpu_seconds_total", 3.0, 0.0),
    (
        "node_pressure_(cpu|memory|io)_waiting_seconds_total",
        3.0,
        0.0,
    ),
    ("node_vmstat_oom_kill", 0.0, 0.0),
    ("node_filesystem_(size_bytes|files)", 1024.0, 0.0),
    ("node_filesystem_(avail_bytes|files_free)", 0.0, 0.01),
    ("node_disk_(read|written)_bytes_total", 16e6, 0.01),
    ("node_disk_(reads|writes)_completed_total", 2000.0, 0.01),
    ("node_disk_(read|write)_time_seconds_total", 3.0, 0.01),
    (
        "node_network_(receive|transmit)_(bytes|errs)_total",
        1e6,
        0.01,
    ),
];

fn get(prometheus: &Helper, route: &str, query: &str) -> Value {
    let url = format!("http://127.0.0.1:{}/api/v1/{route}", prometheus.port);
    serde_json::from_slice(
        &run(command_under(&[], "curl".as_ref()).args(["-sG", &url, "--data-urlencode", query]))
            .stdout,
    )
    .unwrap_or_default()
}

/// By name and by the labels that both have.
fn series(prometheus: &Helper, job: &str, names: &str) -> BTreeMap<String, f64> {
    let answer = get(
        prometheus,
        "query",
        &format!("query={{job='{job}',__name__=~'{names}'}}"),
    );
    let entry = |found: &Value| {
        let is_mount = !found["metric"]["mountpoint"].is_null();
        let key = [
            "__name__",
            "cpu",
            "mode",
            if is_mount { "mountpoint" } else { "device" },
        ]
        .map(|label| found["metric"][label].to_string());
        (
            key.join(" "),
            found["value"][1].as_str().unwrap().parse().unwrap(),
        )
    };
    answer["data"]["result"]
        .as_array()
        .into_iter()
        .flatten()
        .map(entry)
        .collect()
}

#[test]
fn prometheus_scrapes_figures_that_agree_with_node_exporters() {
    if !require(
        "Prometheus",
        ["prometheus", "promtool", "prometheus-node-exporter"]
            .into_iter()
            .all(has_program),
    ) {
        return;
    }
    let rules = repository().join("integrations/prometheus/alerts.yml");
    Rig::alone(|rig| {
        run(Command::new("promtool")
            .args(["check", "rules"])
            .arg(&rules))
        .ok();
        rig.shell(
            r#"d=$'a "b\\c\nd'; mkdir "$d"; mount -t tmpfs -o size=1M a "$d"; cat /dev/zero >"$d/a" || true"#,
        )
        .ok();
        let exporter = Helper::start(|_, port| {
            let mut exporter = Command::new("prometheus-node-exporter");
            exporter.args([
                &format!("--web.listen-address=127.0.0.1:{port}"),
                "--collector.disable-defaults",
            ]);
            exporter.args(
                "cpu diskstats filesystem loadavg meminfo netdev pressure vmstat"
                    .split(' ')
                    .map(|name| format!("--collector.{name}")),
            );
            exporter
        });
        let config = serde_json::json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [rules],
            "scrape_configs": [
                { "job_name": "exporter", "static_configs": [{ "targets": [format!("127.0.0.1:{}", exporter.port)] }] },
                {
                    "job_name": "dialhome", "scheme": "https", "static_configs": [{ "targets": [rig.server.address] }],
                    "authorization": { "credentials": rig.server.admin_value("key") },
                    "tls_config": { "ca_file": rig.server.data_dir.join("ca.pem") },
                },
            ],
        });
        let prometheus = Helper::start(|folder, port| {
            let mut prometheus = Command::new("prometheus");
            prometheus.args([
                "--config.file",
                &folder.write("config.yml", config.to_string()),
                "--storage.tsdb.path",
                &folder.path("data"),
            ]);
            prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}"));
            prometheus
        });
        let alert = wait_for("the full disk raises an alert", || {
            let alerts = get(&prometheus, "alerts", "a=b")["data"]["alerts"]
                .as_array()?
                .clone();
            alerts.into_iter().find(|alert| {
                alert["labels"]["alertname"] == "DialhomeDiskNearlyFull"
                    && alert["labels"]["fstype"] == "tmpfs"
            })
        });
        assert_eq!(alert["labels"]["mountpoint"], rig.work.path("a \"b\\c\nd"));
        assert_eq!(
            series(&prometheus, "dialhome", "dialhome_node_up|process_open_fds").len(),
            2
        );

        for (names, absolute, share) in TOLERANCES {
            let theirs = wait_for("node_exporter is scraped", || {
                Some(series(&prometheus, "exporter", names)).filter(|found| !found.is_empty())
            });
            let ours = series(&prometheus, "dialhome", names);
            let pairs: Vec<_> = ours
                .iter()
                .filter_map(|(key, ours)| Some((key, ours, theirs.get(key)?)))
                .collect();
            assert!(
                !pairs.is_empty(),
                "{names}: {ours:?} and {theirs:?} have nothing in common"
            );
            for (key, ours, theirs) in pairs {
                assert!(
                    (ours - theirs).abs() <= absolute + share * theirs,
                    "{key}: {ours} here, {theirs} there"
                );
            }
        }
    });
}

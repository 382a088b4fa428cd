//! Prints each build's figures side by side.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    /// The measurement was cut off at this value.
    pub is_lower_bound: bool,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            value,
            unit,
            is_lower_bound: false,
        }
    }

    pub fn time(name: impl Into<String>, time: Duration) -> Self {
        Self::new(name, time.as_secs_f64() * 1e3, "ms")
    }

    fn text(&self) -> String {
        let decimals = [100.0, 10.0, 0.1]
            .iter()
            .filter(|bound| self.value.abs() < **bound)
            .count();
        let over = if self.is_lower_bound { "over " } else { "" };
        format!("{over}{:.decimals$} {:<3}", self.value, self.unit)
    }
}

pub struct Table {
    builds: Vec<PathBuf>,
    has_failed: bool,
}

impl Table {
    pub fn start(builds: Vec<PathBuf>) -> Self {
        let names = ["this build", "beside it"];
        for (name, folder) in names.iter().zip(&builds) {
            println!("{name}: {}", folder.display());
        }
        if builds.len() > 1 {
            println!(
                "\n{:<66}{:>14}{:>18}{:>12}",
                "", names[0], names[1], "ratio"
            );
        }
        Self {
            builds,
            has_failed: false,
        }
    }

    /// Measures one build after the other.
    pub fn each(&mut self, title: &str, measure: impl Fn(&Path) -> Vec<Figure>) {
        self.section(title, |builds| {
            builds
                .iter()
                .map(|build| attempt(|| measure(build)))
                .collect()
        });
    }

    pub fn first_only(&mut self, title: &str, measure: impl FnOnce(&Path) -> Vec<Figure>) {
        self.section(title, |builds| vec![attempt(|| measure(&builds[0]))]);
    }

    /// For a measurement in which the builds take turns.
    pub fn together(&mut self, title: &str, measure: impl FnOnce(&[PathBuf]) -> Vec<Vec<Figure>>) {
        self.section(title, |builds| match attempt(|| measure(builds)) {
            Some(columns) => columns.into_iter().map(Some).collect(),
            None => vec![None],
        });
    }

    fn section(
        &mut self,
        title: &str,
        measure: impl FnOnce(&[PathBuf]) -> Vec<Option<Vec<Figure>>>,
    ) {
        println!("\n{title}");
        let start = Instant::now();
        let columns = measure(&self.builds);
        let mut names = Vec::new();
        for figure in columns.iter().flatten().flatten() {
            if !names.contains(&&figure.name) {
                names.push(&figure.name);
            }
        }
        for name in names {
            let cells = columns
                .iter()
                .map(|column| column.iter().flatten().find(|it| it.name == *name));
            println!("  {name:<64}{}", row(&cells.collect::<Vec<_>>()).trim_end());
        }
        for (build, _) in self
            .builds
            .iter()
            .zip(&columns)
            .filter(|(_, column)| column.is_none())
        {
            println!("  FAILED for {}; the cause is on stderr", build.display());
            self.has_failed = true;
        }
        println!("  (measured in {} s)", start.elapsed().as_secs());
    }

    pub fn finish(self) -> ExitCode {
        if self.has_failed {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        }
    }
}

/// One failure does not cost the rest of a long run.
fn attempt<T>(measure: impl FnOnce() -> T) -> Option<T> {
    // So that no earlier measurement's writes are flushed during this one.
    nix::unistd::sync();
    catch_unwind(AssertUnwindSafe(measure)).ok()
}

fn row(cells: &[Option<&Figure>]) -> String {
    let texts = cells
        .iter()
        .map(|cell| format!("{:>18}", cell.map(Figure::text).unwrap_or_default()));
    let ratio = match cells {
        [Some(this), Some(other)]
            if other.value > 0.0 && !this.is_lower_bound && !other.is_lower_bound =>
        {
            format!("{:>8.2}", this.value / other.value)
        }
        _ => String::new(),
    };
    texts.chain([ratio]).collect()
}

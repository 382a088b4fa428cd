//! A signed repository of made-up packages, as a vendor would publish one.

use std::process::Command;

use crate::cli::run;
use crate::web::Web;

const SCRIPT: &str = include_str!("signed-repository.sh");

/// `format` is `deb` or `rpm`, and each package is `NAME=VERSION`. Gives its URL. Its key is `key.asc` there.
pub fn publish(web: &Web, name: &str, format: &str, packages: &[&str]) -> String {
    let mut script = Command::new("sh");
    script.args(["-c", SCRIPT, "sh", format, &web.path(name)]);
    run(script.args(packages)).ok();
    format!("{}/{name}", web.url)
}
